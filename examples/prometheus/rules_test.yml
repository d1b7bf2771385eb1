# Run these with `promtool test rules rules_test.yml`.
rule_files: [rules.yml]
tests:
  - interval: 1m
    input_series:
      - {series: 'tarry_spent_today_usd{agent="a"}', values: 1 8}
      - {series: 'tarry_spent_today_usd{agent="b"}', values: 1 9}
      - {series: 'tarry_daily_ceiling_usd{agent="a"}', values: 10 10}
      - {series: tarry_host_daily_ceiling_usd, values: 20 20}
    alert_rule_test:
      - {eval_time: 0m, alertname: TarryAgentNearCeiling, exp_alerts: []}
      - {eval_time: 0m, alertname: TarryHostNearCeiling, exp_alerts: []}
      - eval_time: 1m
        alertname: TarryAgentNearCeiling
        exp_alerts:
          - exp_labels: {agent: a, severity: warning}
            exp_annotations:
              summary: a has used 80% of a ceiling. Run `tarry spend --by address`.
      - eval_time: 1m
        alertname: TarryHostNearCeiling
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: The host has used 80% of a ceiling. Run `tarry spend`.
