# Example Prometheus alerts. Every web process serves the whole deployment's metrics, so scrape one
# address, such as the load balancer's.
groups:
  - name: threadbridge
    rules:
      - alert: ThreadbridgeHasNoWorker
        expr: threadbridge_fault{kind="no_worker"} == 1
        for: 1m
        annotations:
          summary: Messages are being stored, and nothing is answering them.
      - alert: ThreadbridgeCannotReachRedis
        expr: threadbridge_fault{kind="no_redis"} == 1
        for: 1m
        annotations:
          summary: Messages are being stored; turns and deletes wait for Redis.
      - alert: ThreadbridgeRouteIsBroken
        expr: max_over_time(threadbridge_fault{kind="route_broken"}[1m]) == 1
        for: 2m
        annotations:
          summary: The stored route {{ $labels.route }} cannot be opened, and takes no messages.
      - alert: ThreadbridgeRouteIsMissing
        expr: max_over_time(threadbridge_fault{kind="route_missing"}[1m]) == 1
        for: 2m
        annotations:
          summary: Work waits on {{ $labels.route }}, which no worker has, and will fail.
      - alert: ThreadbridgeCredentialsAreRefused
        expr: max_over_time(threadbridge_fault{kind="credentials_refused"}[1m]) == 1
        for: 2m
        annotations:
          summary: The provider of {{ $labels.route }} refuses its credentials, and replies wait.
      - alert: ThreadbridgeProviderIsDown
        expr: max_over_time(threadbridge_fault{kind="provider_down"}[1m]) == 1
        for: 2m
        annotations:
          summary: The provider of {{ $labels.route }} is down, and replies wait.
      - alert: ThreadbridgeWebhookIsFailing
        expr: max_over_time(threadbridge_fault{kind="webhook_failing"}[1m]) == 1
        for: 5m
        annotations:
          summary: The event webhook {{ $labels.route }} is not taking its events.
      - alert: ThreadbridgeTeamIsMissing
        expr: max_over_time(threadbridge_fault{kind="team_missing"}[1m]) == 1
        for: 2m
        annotations:
          summary: The team's chat of {{ $labels.route }} is on a route that is gone.
      - alert: ThreadbridgeTokenIsNotRenewed
        expr: max_over_time(threadbridge_fault{kind="not_renewed"}[1m]) == 1
        for: 30m
        annotations:
          summary: The token of {{ $labels.route }} cannot be renewed, and will expire.
      - alert: ThreadbridgeRouteIsNotReceiving
        expr: max_over_time(threadbridge_fault{kind="not_receiving"}[1m]) == 1
        for: 2m
        annotations:
          summary: The listener or the webhook's registration of {{ $labels.route }} keeps failing.
      - alert: ThreadbridgeAgentIsDown
        expr: max_over_time(threadbridge_fault{kind="agent_down"}[1m]) == 1
        for: 2m
        annotations:
          summary: The agent of {{ $labels.route }} is down, and its turns wait.
      - alert: ThreadbridgeAgentBlocks
        expr: max_over_time(threadbridge_fault{kind="agent_blocks"}[5m]) == 1
        annotations:
          summary: The agent of {{ $labels.route }} blocks a worker's event loop, and all routes wait.
      - alert: ThreadbridgeWorkersAreDying
        expr: max_over_time(threadbridge_fault{kind="workers_dying"}[5m]) == 1
        annotations:
          summary: Workers keep dying while a message on {{ $labels.route }} runs.
      - alert: ThreadbridgeRouteIsStarved
        expr: max_over_time(threadbridge_fault{kind="starved"}[1m]) == 1
        for: 2m
        annotations:
          summary: Messages on {{ $labels.route }} wait over a minute for a slot.
      - alert: ThreadbridgeBacklogIsStuck
        expr: max_over_time(threadbridge_fault{kind="stuck"}[1m]) == 1
        for: 2m
        annotations:
          summary: A turn, a reply or a scheduled send on {{ $labels.route }} is not moving.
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
          summary: A worker was frozen, or Redis has lost its keys.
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
