# Prometheus's alert rules for a Tarry host that is scraped as the job "tarry".
# Send these alerts to people directly. A host that is stuck cannot tell anyone.
groups:
  - name: tarry
    rules:
      - alert: TarryDown
        expr: up{job="tarry"} == 0
        for: 2m
        labels: {severity: page}
        annotations:
          summary: "{{ $labels.instance }} does not answer."
      - alert: TarryUnhealthy
        expr: tarry_healthy == 0 or tarry_store_readable == 0
        for: 5m
        labels: {severity: page}
        annotations:
          summary: Work is not moving, or the store cannot be read. Run `tarry status`.
      - alert: TarryWakeUnanswered
        expr: tarry_oldest_wake_seconds > 600
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: A message has had no answer for over 10 minutes. `tarry status` says why.
      - alert: TarryApprovalWaiting
        expr: tarry_approvals_waiting > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Tool calls have waited for a person for 15 minutes. Run `tarry approvals`.
      - alert: TarryRepliesUndelivered
        expr: tarry_replies_undelivered > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The outbox has not been empty for 10 minutes. Run `tarry replies`.
      - alert: TarryRepliesFailed
        expr: tarry_replies_failed > 0
        labels: {severity: warning}
        annotations:
          summary: The host has given up on some replies. Run `tarry replies`, then `tarry resend`.
      - alert: TarryAgentNearCeiling
        expr: >
          tarry_spent_today_usd / tarry_daily_ceiling_usd >= 0.8
          or tarry_spent_today_tokens / tarry_daily_ceiling_tokens >= 0.8
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.agent }} has used 80% of a ceiling. Run `tarry spend --by address`."
      - alert: TarryHostNearCeiling
        expr: >
          sum without (agent) (tarry_spent_today_usd) / tarry_host_daily_ceiling_usd >= 0.8
          or sum without (agent) (tarry_spent_today_tokens) / tarry_host_daily_ceiling_tokens >= 0.8
        labels: {severity: warning}
        annotations:
          summary: The host has used 80% of a ceiling. Run `tarry spend`.
