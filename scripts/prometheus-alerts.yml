# Alert rules for Millrace; see docs/guide/monitoring.md. They take each Prometheus job for one cluster.
groups:
  - name: millrace
    rules:
      - alert: MillraceNodeDown
        expr: max by (job) (millrace_nodes{state="down"}) > 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} of the nodes of {{ $labels.job }} are down"
          description: "'millrace cluster status' says which, and why."
      - alert: MillraceUnreachable
        expr: max by (job) (up) == 0 and on (job) count by (job) (last_over_time(millrace_ready[1d]))
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "No node of {{ $labels.job }} can be scraped"
          description: "Every node is down, or refuses the scraper."
      - alert: MillraceNotReady
        expr: millrace_ready == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} runs and is not ready"
          description: "Its /readyz says what it waits for."
      - alert: MillraceNoController
        expr: max by (job) (millrace_controller_has_leader) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The controller of {{ $labels.job }} has no leader"
          description: "Topics and settings cannot be changed. Bring back most of its voters."
      - alert: MillraceLeaderlessPartitions
        expr: min by (job) (millrace_leaderless_partitions) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} partitions of {{ $labels.job }} have no leader"
          description: "They can be neither read nor written. 'millrace cluster status' names the nodes that they wait for."
      - alert: MillraceUnderMinISR
        expr: sum by (job) (millrace_under_min_isr_partitions) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} partitions of {{ $labels.job }} refuse writes with acks=all"
          description: "Fewer of their replicas are in sync than min.insync.replicas."
      - alert: MillraceUnderReplicated
        expr: sum by (job) (millrace_under_replicated_partitions) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} partitions of {{ $labels.job }} are short of a replica"
          description: "Another failure may stop them."
      - alert: MillraceNoWitness
        expr: sum by (job) (millrace_unwitnessed_partitions) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} partitions of {{ $labels.job }} have two replicas and no witness"
          description: "The loss of either replica stops them. 'millrace cluster status' says why they have none."
      - alert: MillraceOfflineReplicas
        expr: millrace_offline_replicas > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} could not open {{ $value }} replicas"
          description: "Its log names the files."
      - alert: MillraceRepeatedElections
        expr: min_over_time(increase(millrace_elections_total[5m])[30m:1m]) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has seen elections for half an hour without a break"
          description: "Look for a node that restarts or stalls, or a network that loses packets."
      - alert: MillraceSyncBehind
        expr: millrace_unsynced_age_seconds > 30
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.dir }} on {{ $labels.instance }} has records unsynced for {{ $value | humanizeDuration }}"
          description: "The disk is not keeping up, so a power cut could take more. Raise this limit if log.sync.interval.ms is longer."
      - alert: MillraceDiskFilling
        expr: millrace_disk_free_bytes / millrace_disk_size_bytes < 0.2 and predict_linear(millrace_disk_free_bytes[1h], 6 * 3600) < 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.dir }} on {{ $labels.instance }} will be full within six hours"
          description: "Shorten retention, or add disks or nodes."
      - alert: MillraceTopicGrowingFast
        expr: delta(millrace_topic_size_bytes[1h]) > on (job, instance) group_left () 0.25 * sum by (job, instance) (millrace_disk_free_bytes)
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Topic {{ $labels.topic }} grew in an hour by over a quarter of the space left on {{ $labels.instance }}"
          description: "Set its retention.bytes, or give its producers a quota. millrace_topic_bytes_in_total shows when they sped up."
      - alert: MillraceDiskFull
        expr: millrace_disk_full == 1
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} refuses produces for lack of space"
          description: "Free some space, or delete records or topics."
      - alert: MillraceDiskStalled
        expr: millrace_disk_stalled == 1
        labels: {severity: critical}
        annotations:
          summary: "The disk of {{ $labels.dir }} on {{ $labels.instance }} is hung or very slow"
          description: "Check the disk. Its replicas come back by themselves when it does."
      - alert: MillraceDiskLost
        expr: millrace_disk_lost == 1
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.dir }} on {{ $labels.instance }} has failed"
          description: "Bring it back, or give an empty one, and restart the node."
      - alert: MillraceSlowProduces
        expr: histogram_quantile(0.99, sum by (job, instance, le) (rate(millrace_request_duration_seconds_bucket{api="Produce"}[5m]))) > 0.5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "One produce in a hundred on {{ $labels.instance }} takes over {{ $value | humanizeDuration }}"
          description: "Look at its disk, and at its followers."
      - alert: MillraceGroupFallingBehind
        expr: max by (job, group, topic) (millrace_group_lag) > 10000 and max by (job, group, topic) (deriv(millrace_group_lag[15m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Group {{ $labels.group }} is {{ $value | humanize }} records behind on {{ $labels.topic }}, and losing ground"
          description: "Its consumers have stopped, or are too slow."
      - alert: MillraceGroupLagIncomplete
        expr: millrace_group_lag_complete == 0
        for: 30m
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.instance }} leaves some groups' lag out"
          description: "See metrics.group.lag.max.series and http.allowed.hosts, and look for partitions without a leader and for commits past a partition's end."
      - alert: MillraceDeadLettersBlocked
        expr: millrace_blocked_dead_letter_partitions > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot write a share group's dead letters, so the group will stop"
          description: "The console's list of groups shows which, and millrace group describe says why."
      - alert: MillraceScheduleLate
        expr: >-
          millrace_schedule_overdue_seconds > 60
          or on (job, instance) sum by (job, instance) (millrace_schedule_partitions{state!="delivering"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} does not deliver scheduled records on time"
          description: "'millrace topic scheduled TOPIC' says why."
      - alert: MillraceRemoteStorageFailing
        expr: millrace_remote_failing == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot use remote storage ({{ $labels.operation }})"
          description: "Records stay on its disks until they are uploaded. millrace cluster status has the store's error."
      - alert: MillraceMirrorNotCopying
        expr: >-
          sum by (job, mirror) (millrace_mirror_partitions{state!="copying"}) > 0
          or sum by (job, mirror) (millrace_mirror_partitions) unless min by (job, mirror) (millrace_mirror_sync_age_seconds) < 120
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Mirror {{ $labels.mirror }} does not copy all that it should"
          description: "'millrace mirror status {{ $labels.mirror }}' says why."
      - alert: MillraceProducersRefused
        expr: sum by (job, error) (rate(millrace_reply_errors_total{api="Produce"}[5m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Producers keep getting {{ $labels.error }}"
          description: "Their records are not being stored. millrace_topic_records_in_total shows which topics have gone quiet."
