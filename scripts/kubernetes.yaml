# Three nodes, for Kubernetes 1.28 or later, in any namespace. Clients inside it connect to millrace:9092.
# Put your own image's name below, then: kubectl apply -f scripts/kubernetes.yaml
apiVersion: v1
kind: Service
metadata:
  name: millrace-nodes
spec:
  clusterIP: None
  # A node gets ready only after it has reached the others by these names.
  publishNotReadyAddresses: true
  selector: {app.kubernetes.io/name: millrace}
  ports:
    - {name: kafka, port: 9092}
    - {name: peer, port: 9093}
    - {name: http, port: 9644}
---
apiVersion: v1
kind: Service
metadata:
  name: millrace
spec:
  selector: {app.kubernetes.io/name: millrace}
  ports:
    - {name: kafka, port: 9092}
    - {name: http, port: 9644}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: millrace
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: millrace}
---
# The peer port is for the nodes alone.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: millrace
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: millrace}
  ingress:
    - ports: [{port: kafka}, {port: http}]
    - ports: [{port: peer}]
      from:
        - podSelector:
            matchLabels: {app.kubernetes.io/name: millrace}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: millrace
spec:
  serviceName: millrace-nodes
  # MILLRACE_CLUSTER_PEERS names as many.
  replicas: 3
  # One node alone never gets ready, so a start in order would wait for ever.
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app.kubernetes.io/name: millrace}
  template:
    metadata:
      labels: {app.kubernetes.io/name: millrace}
    spec:
      # A clean stop hands leaderships over and syncs. A kill counts as a power cut.
      terminationGracePeriodSeconds: 120
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        fsGroup: 65532
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      affinity:
        podAntiAffinity:
          # An acknowledged record is in the memory of two hosts only if the nodes are on different ones.
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels: {app.kubernetes.io/name: millrace}
      containers:
        - name: millrace
          image: millrace
          imagePullPolicy: IfNotPresent
          env:
            - name: POD
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            - name: NAMESPACE
              valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
            - name: DOMAIN
              value: millrace-nodes.$(NAMESPACE).svc.cluster.local
            - name: MILLRACE_NODE_ID
              valueFrom: {fieldRef: {fieldPath: "metadata.labels['apps.kubernetes.io/pod-index']"}}
            - name: MILLRACE_CLUSTER_PEERS
              value: 0@millrace-0.$(DOMAIN):9093,1@millrace-1.$(DOMAIN):9093,2@millrace-2.$(DOMAIN):9093
            - name: MILLRACE_PEER_LISTENER
              value: ":9093"
            # A mounted settings file or any other variable beats one with FALLBACK.
            - name: MILLRACE_FALLBACK_ADVERTISED_LISTENERS
              value: $(POD).$(DOMAIN):9092
          ports:
            - {name: kafka, containerPort: 9092}
            - {name: peer, containerPort: 9093}
            - {name: http, containerPort: 9644}
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 2
          # It answers during a long recovery too.
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          # No limit on memory, since one would bound the page cache too.
          resources:
            requests: {cpu: 500m, memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /var/lib/millrace}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 20Gi}
