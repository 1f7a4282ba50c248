# Three nodes: docker compose -f scripts/compose.yaml up --build --wait
# Clients on the host connect to 127.0.0.1:19092, and those in this network to millrace-1:9092.
name: millrace

x-node: &node
  build: {context: .., dockerfile: scripts/Dockerfile}
  restart: unless-stopped
  # A clean stop hands leaderships over and syncs. A kill counts as a power cut.
  stop_grace_period: 2m
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  ulimits: {nofile: 131072}

x-settings: &settings
  MILLRACE_CLUSTER_PEERS: 1@millrace-1:9093,2@millrace-2:9093,3@millrace-3:9093
  MILLRACE_PEER_LISTENER: ":9093"
  # A mounted settings file or any other variable beats those with FALLBACK, so it can secure the listeners.
  MILLRACE_FALLBACK_LISTENERS: INTERNAL://:9092,HOST://:19092
  MILLRACE_FALLBACK_LISTENER_SECURITY_PROTOCOL_MAP: INTERNAL:PLAINTEXT,HOST:PLAINTEXT

services:
  millrace-1:
    <<: *node
    environment:
      <<: *settings
      MILLRACE_NODE_ID: "1"
      MILLRACE_FALLBACK_ADVERTISED_LISTENERS: INTERNAL://millrace-1:9092,HOST://127.0.0.1:19092
    ports: ["127.0.0.1:19092:19092", "127.0.0.1:19644:9644"]
    volumes: ["data-1:/var/lib/millrace"]
  millrace-2:
    <<: *node
    environment:
      <<: *settings
      MILLRACE_NODE_ID: "2"
      MILLRACE_FALLBACK_ADVERTISED_LISTENERS: INTERNAL://millrace-2:9092,HOST://127.0.0.1:19093
    ports: ["127.0.0.1:19093:19092", "127.0.0.1:19645:9644"]
    volumes: ["data-2:/var/lib/millrace"]
  millrace-3:
    <<: *node
    environment:
      <<: *settings
      MILLRACE_NODE_ID: "3"
      MILLRACE_FALLBACK_ADVERTISED_LISTENERS: INTERNAL://millrace-3:9092,HOST://127.0.0.1:19094
    ports: ["127.0.0.1:19094:19092", "127.0.0.1:19646:9644"]
    volumes: ["data-3:/var/lib/millrace"]

volumes:
  data-1:
  data-2:
  data-3:
