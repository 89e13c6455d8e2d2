# Example Prometheus alerts. Every web process serves the whole deployment's metrics, so scrape one
# address, such as the load balancer's.
groups:
  - name: threadbridge
    rules:
      - alert: ThreadbridgeHasNoWorker
        expr: threadbridge_workers == 0
        for: 1m
        annotations:
          summary: Messages are being stored, and nothing is answering them.
      - alert: ThreadbridgeCannotReachRedis
        expr: threadbridge_lanes_reachable == 0
        for: 1m
        annotations:
          summary: Messages are being stored; turns and deletes wait for Redis.
      - alert: ThreadbridgeMessagesWait
        expr: threadbridge_queue_age_seconds{state="waiting"} > 360
        for: 2m
        annotations:
          summary: A message on {{ $labels.route }} has waited longer than a turn may take.
      - alert: ThreadbridgeAgentIsDown
        expr: max_over_time(threadbridge_agent_down[1m]) == 1
        for: 2m
        annotations:
          summary: The agent of {{ $labels.route }} is down, and its turns wait.
      - alert: ThreadbridgeTurnsKeepRetrying
        expr: threadbridge_queue_age_seconds{state="retrying"} > 900
        annotations:
          summary: A turn on {{ $labels.route }} is still being retried, and fails at retry_for_seconds.
      - alert: ThreadbridgeRepliesWait
        expr: threadbridge_queue_age_seconds{state="unsent"} > 600
        for: 5m
        annotations:
          summary: The provider of {{ $labels.route }} keeps deferring a reply.
      - alert: ThreadbridgeRepliesNeedAnOperator
        expr: delta(threadbridge_queue_depth{state=~"failed|held"}[15m]) > 0
        annotations:
          summary: Replies on {{ $labels.route }} have failed or are held.
      - alert: ThreadbridgeTurnsFail
        expr: |
          sum by (route) (rate(threadbridge_turns_total{outcome="failed"}[5m]))
            / sum by (route) (rate(threadbridge_turns_total{outcome!="waiting"}[5m])) > 0.05
        for: 5m
        annotations:
          summary: More than one turn in twenty fails on {{ $labels.route }}.
      - alert: ThreadbridgeIsShortOfWorkers
        expr: histogram_quantile(0.5, sum by (le) (rate(threadbridge_turn_wait_seconds_bucket[5m]))) > 5
        for: 10m
        annotations:
          summary: Half of all messages wait more than 5 s for their turn to start.
      - alert: ThreadbridgeLosesLeases
        expr: sum(increase(threadbridge_leases_lost_total[10m])) > 0
        annotations:
          summary: An agent is blocking its event loop, or Redis has lost its keys.
      - alert: ThreadbridgeListenerIsDown
        expr: threadbridge_listening == 0
        for: 2m
        annotations:
          summary: No worker is listening on {{ $labels.route }}.
      - alert: ThreadbridgeErasureIsOwed
        expr: threadbridge_erasures_owed > 0
        for: 15m
        annotations:
          summary: An erasure cannot finish; look for job.failed in the workers' logs.
