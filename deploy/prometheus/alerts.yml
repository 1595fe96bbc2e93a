# A deployment is one `job` in one `namespace`. Each alert has a runbook entry under its own name.

groups:
  - name: fraud-triage-flow
    rules:
      - alert: TriageNoWorker
        expr: |
          group by (namespace, job) (last_over_time(triage_partitions[1d]))
          unless group by (namespace, job) (triage_partitions)
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: No worker of {{ $labels.job }} responds, so transactions may be getting no decision.
          runbook: docs/monitoring.md#triagenoworker

      - alert: TriageWorkerDown
        expr: |
          up{job=~".*triage.*"} == 0
          or (up == 0 and on (namespace, job) last_over_time(triage_partitions[1d]))
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: Worker {{ $labels.instance }} of {{ $labels.job }} does not respond.
          runbook: docs/monitoring.md#triageworkerdown

      - alert: TriageLagging
        expr: max by (namespace, job) (triage_consumer_lag_seconds) > 30
        for: 3m
        labels: { severity: critical }
        annotations:
          summary: Transactions wait {{ $value | humanizeDuration }} for {{ $labels.job }} to decide.
          runbook: docs/monitoring.md#triagelagging

      - alert: TriageInputSilent
        expr: |
          sum by (namespace, job) (
            increase(triage_decisions_total{reason!~"verdict|expired|cancelled"}[5m])
          ) <= (
            # A case that expires with a blocked value has the reason list, like a new transaction.
            sum by (namespace, job) (increase(triage_blocked_expiries_total[5m]))
            or 0 * sum by (namespace, job) (triage_decisions_total)
          )
        for: 10m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.job }} has decided no new transaction for 15 minutes."
          runbook: docs/monitoring.md#triageinputsilent

      - alert: TriageDeadLetters
        expr: |
          sum by (namespace, job) (increase(triage_dead_letters_total[15m]))
          > 0.001 * sum by (namespace, job) (increase(triage_decisions_total[15m]))
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: '{{ $labels.job }} dead-lettered {{ $value | printf "%.0f" }} messages in 15 minutes.'
          runbook: docs/monitoring.md#triagedeadletters

      - alert: TriageRedisUnreachable
        expr: min by (namespace, job) (triage_dependency_up{dependency="redis"}) == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: A worker of {{ $labels.job }} cannot use Redis, and sends nothing to review.
          runbook: docs/monitoring.md#triageredisunreachable

      - alert: TriageDependencyUnreachable
        expr: min by (namespace, job, dependency) (triage_dependency_up{dependency!="redis"}) == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: A worker of {{ $labels.job }} cannot reach {{ $labels.dependency }}, and is waiting for it.
          runbook: docs/monitoring.md#triagedependencyunreachable

      - alert: TriageRedisLostWrites
        expr: max by (namespace, job) (increase(triage_redis_restores_total[1h])) > 0
        labels: { severity: warning }
        annotations:
          summary: The Redis of {{ $labels.job }} lost writes in the last hour.
          runbook: docs/monitoring.md#triageredislostwrites

  - name: fraud-triage-cases
    rules:
      # Limited to the last quarter of the deadline; otherwise a short deadline would always fire.
      - alert: TriageCasesAboutToExpire
        expr: |
          min by (namespace, job) (
            triage_queue_next_deadline_seconds < 1800 < triage_queue_age_seconds / 3
          )
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: A case of {{ $labels.job }} expires in {{ $value | humanizeDuration }}.
          runbook: docs/monitoring.md#triagecasesabouttoexpire

      - alert: TriageQueueUnworked
        expr: |
          max by (namespace, job) (triage_queue_cases) > 0
          and sum by (namespace, job) (increase(triage_verdicts_total{result="closed"}[10m])) == 0
        for: 1h
        labels: { severity: warning }
        annotations:
          summary: "{{ $value }} cases of {{ $labels.job }} wait, and none had a verdict for an hour."
          runbook: docs/monitoring.md#triagequeueunworked

  - name: fraud-triage-policy-and-model
    rules:
      - alert: TriageDeclinesJumped
        expr: |
          sum by (namespace, job) (rate(triage_decisions_total{action="decline"}[10m]))
            / sum by (namespace, job) (rate(triage_decisions_total[10m]))
          > 2 * sum by (namespace, job) (rate(triage_decisions_total{action="decline"}[1d] offset 30m))
            / sum by (namespace, job) (rate(triage_decisions_total[1d] offset 30m))
          and sum by (namespace, job) (increase(triage_decisions_total{action="decline"}[10m])) >= 50
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.job }} declines {{ $value | humanizePercentage }}, over twice its usual share."
          runbook: docs/monitoring.md#triagedeclinesjumped

      - alert: TriageBrakeTripped
        expr: |
          max by (namespace, job) (triage_brake_tripped) == 1
          or max by (namespace, job) (increase(triage_brake_trips_total[5m])) > 0
        labels: { severity: critical }
        annotations:
          summary: The decline rate of {{ $labels.job }} exceeds the brake's max_decline_rate.
          runbook: docs/monitoring.md#triagebraketripped

      - alert: TriagePoliciesDiffer
        expr: count by (namespace, job) (group by (namespace, job, version) (triage_policy_info)) > 1
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: The workers of {{ $labels.job }} decide under {{ $value }} different policies.
          runbook: docs/monitoring.md#triagepoliciesdiffer

      - record: triage:probability_mean:15m
        expr: |
          sum by (namespace, job) (rate(triage_probability_sum[15m]))
          / sum by (namespace, job) (rate(triage_probability_count[15m]))

      - record: triage:probability_mean:1d_before
        expr: |
          sum by (namespace, job) (rate(triage_probability_sum[1d] offset 1h))
          / sum by (namespace, job) (rate(triage_probability_count[1d] offset 1h))

      # The last clause requires enough expected frauds, at either level, to rule out sampling noise.
      - alert: TriageScoresShifted
        expr: |
          abs(log2(triage:probability_mean:15m / triage:probability_mean:1d_before)) > 1
          and (triage:probability_mean:15m + triage:probability_mean:1d_before)
            * sum by (namespace, job) (increase(triage_probability_count[15m])) > 30
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: The mean fraud probability at {{ $labels.job }} has doubled or halved.
          runbook: docs/monitoring.md#triagescoresshifted

      - alert: TriageNewModel
        expr: |
          group by (namespace, job, model_version) (triage_probability_count)
          unless group by (namespace, job, model_version) (
            last_over_time(triage_probability_count[1d] offset 1h)
          )
          and on (namespace, job) last_over_time(triage_probability_count[1d] offset 1h)
        labels: { severity: info }
        annotations:
          summary: Model {{ $labels.model_version }} has begun to score for {{ $labels.job }}.
          runbook: docs/monitoring.md#triagenewmodel

      - alert: TriageModelNotHonest
        expr: |
          max by (namespace, job, model_version) (triage_model_honest) == 0
          and sum by (namespace, job, model_version) (increase(triage_probability_count[1d])) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: Model {{ $labels.model_version }} of {{ $labels.job }} is miscalibrated.
          runbook: docs/monitoring.md#triagemodelnothonest

      - alert: TriageMonitorStale
        expr: time() - (max by (namespace, job) (triage_model_checked_timestamp_seconds) > 0) > 2 * 86400
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: The models of {{ $labels.job }} were last checked {{ $value | humanizeDuration }} ago.
          runbook: docs/monitoring.md#triagemonitorstale
