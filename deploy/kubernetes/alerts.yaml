# Generated from deploy/prometheus/alerts.yml by `python -m deploy.prometheus.operator_rule`.
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: fraud-triage
spec:
  # A deployment is one `job` in one `namespace`. Each alert has a runbook entry under its own name.

  groups:
    - name: fraud-triage-flow
      rules:
        - record: triage:worker_seen:timestamp_seconds
          expr: |
            max by (namespace, job) (timestamp(triage_partitions))
            or last_over_time(triage:worker_seen:timestamp_seconds[1d]) > time() - 30 * 86400

        # Workers that never started have a target that is down, or no target at all.
        - alert: TriageNoWorker
          expr: |
            (
              group by (namespace, job) (
                triage:worker_seen:timestamp_seconds or up{job=~".*triage.*"} == 0
              )
              unless group by (namespace, job) (triage_partitions)
            )
            or on () absent(triage_partitions)
          for: 1m
          labels: { severity: critical }
          annotations:
            summary: No worker of {{ or $labels.job "fraud-triage" }} responds, so transactions may be getting no decision.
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

        - alert: TriageStalled
          expr: max by (namespace, job, agent) (triage_commit_wait_seconds) > 60
          for: 1m
          labels: { severity: critical }
          annotations:
            summary: The {{ $labels.agent }} of {{ $labels.job }} have had no commit for {{ $value | humanizeDuration }}.
            runbook: docs/monitoring.md#triagestalled

        # A worker usually finds the deletion as it starts, before the scrape that `increase` needs.
        - alert: TriageInputDeleted
          expr: |
            sum by (namespace, job) (
              (triage_deleted_unread_total > 0 unless last_over_time(triage_deleted_unread_total[1h] offset 1h))
              or increase(triage_deleted_unread_total[1h]) > 0
            )
          labels: { severity: critical }
          annotations:
            summary: Kafka deleted up to {{ $value | printf "%.0f" }} messages before {{ $labels.job }} read them.
            runbook: docs/monitoring.md#triageinputdeleted

        - record: triage:transactions:rate5m
          expr: |
            clamp_min(
              sum by (namespace, job) (
                rate(triage_decisions_total{reason!~"verdict|expired|cancelled"}[5m])
              ) - (
                # A case that expires with a blocked value has the reason list, like a new transaction.
                sum by (namespace, job) (rate(triage_blocked_expiries_total[5m]))
                or 0 * sum by (namespace, job) (triage_decisions_total)
              ),
              0
            )

        # The lower of yesterday's and last week's rate at this time; without those, the last hour's.
        - record: triage:transactions:usual_rate5m
          expr: |
            triage:transactions:rate5m offset 1d < triage:transactions:rate5m offset 7d
            or triage:transactions:rate5m offset 7d
            or triage:transactions:rate5m offset 1d
            or avg_over_time(triage:transactions:rate5m[1h])

        # No input in a period that usually has 20 transactions, or none since a first start.
        # Once firing, it resolves only when input resumes.
        - alert: TriageInputSilent
          expr: |
            triage:transactions:rate5m == 0 and on (namespace, job) (
              max_over_time(triage:transactions:rate5m[10m]) == 0
                and avg_over_time(triage:transactions:usual_rate5m[10m]) * 900 >= 20
              or max_over_time(triage:transactions:rate5m[1h]) == 0
                and avg_over_time(triage:transactions:usual_rate5m[1h]) * 3600 >= 20
              or max_over_time(triage:transactions:rate5m[6h]) == 0
                and avg_over_time(triage:transactions:usual_rate5m[6h]) * 6 * 3600 >= 20
              or max_over_time(triage:transactions:rate5m[1d]) == 0
                and triage:transactions:rate5m offset 15m
                unless last_over_time(triage:transactions:rate5m[7d] offset 1d)
              or ALERTS{alertname="TriageInputSilent", alertstate="firing"}
            )
          labels: { severity: critical }
          annotations:
            summary: "{{ $labels.job }} decides no new transactions, at a time when it usually does."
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

        - alert: TriageQueueUnbounded
          expr: |
            max by (namespace, job) (triage_queue_cases) > 100
            and max by (namespace, job) (triage_capacity_reviews) == +Inf
            and sum by (namespace, job) (increase(triage_decisions_total{action="review"}[30m]))
              > 2 * sum by (namespace, job) (increase(triage_verdicts_total{result="closed"}[30m]))
          for: 10m
          labels: { severity: warning }
          annotations:
            summary: "{{ $labels.job }} has {{ $value }} open cases and no capacity limit, and verdicts do not keep up."
            runbook: docs/monitoring.md#triagequeueunbounded

        - alert: TriageBandStale
          expr: |
            sum by (namespace, job) (increase(triage_decisions_total{reason="stale"}[1h])) >= 5
            > sum by (namespace, job) (increase(triage_decisions_total{reason=~"uncertain|capacity"}[1h]))
          for: 15m
          labels: { severity: warning }
          annotations:
            summary: Most transactions that {{ $labels.job }} would review arrive after their deadline.
            runbook: docs/monitoring.md#triagebandstale

    # A small deployment needs longer windows. There, a total is compared with the total expected from
    # the day before the window. The square root of a Poisson count has a standard deviation of 0.5.
    - name: fraud-triage-policy-and-model
      rules:
        - record: triage:declines:observed
          labels: { window: 1h }
          expr: |
            sum by (namespace, job) (
              increase(triage_decisions_total{action="decline", reason!~"verdict|expired|cancelled"}[1h])
            )

        # At least the day's average, because the share of declines rises when traffic is low.
        - record: triage:declines:expected
          labels: { window: 1h }
          expr: |
            (1 + sum by (namespace, job) (
              increase(triage_decisions_total{action="decline", reason!~"verdict|expired|cancelled"}[1d] offset 1h)
            )) * clamp_min(
              sum by (namespace, job) (increase(triage_decisions_total[1h]))
              / sum by (namespace, job) (increase(triage_decisions_total[1d] offset 1h)),
              1 / 24
            )

        - record: triage:declines:observed
          labels: { window: 4h }
          expr: |
            sum by (namespace, job) (
              increase(triage_decisions_total{action="decline", reason!~"verdict|expired|cancelled"}[4h])
            )

        - record: triage:declines:expected
          labels: { window: 4h }
          expr: |
            (1 + sum by (namespace, job) (
              increase(triage_decisions_total{action="decline", reason!~"verdict|expired|cancelled"}[1d] offset 4h)
            )) * clamp_min(
              sum by (namespace, job) (increase(triage_decisions_total[4h]))
              / sum by (namespace, job) (increase(triage_decisions_total[1d] offset 4h)),
              1 / 6
            )

        - alert: TriageDeclinesJumped
          expr: |
            sum by (namespace, job) (rate(triage_decisions_total{action="decline"}[10m]))
              / sum by (namespace, job) (rate(triage_decisions_total[10m]))
            > 2 * sum by (namespace, job) (rate(triage_decisions_total{action="decline"}[1d] offset 30m))
              / sum by (namespace, job) (rate(triage_decisions_total[1d] offset 30m))
            and sum by (namespace, job) (increase(triage_decisions_total{action="decline"}[10m])) >= 50
            or group by (namespace, job) (
              triage:declines:observed > 2 * (triage:declines:expected < 150)
              and sqrt(triage:declines:observed) - sqrt(triage:declines:expected) > 2
            )
          for: 5m
          labels: { severity: critical }
          annotations:
            summary: "{{ $labels.job }} declines over twice its usual share of transactions."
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

        - record: triage:probability_sum:observed
          labels: { window: 2h }
          expr: sum by (namespace, job) (increase(triage_probability_sum[2h]))

        - record: triage:probability_sum:expected
          labels: { window: 2h }
          expr: |
            sum by (namespace, job) (increase(triage_probability_count[2h]))
            * sum by (namespace, job) (increase(triage_probability_sum[1d] offset 2h))
            / (sum by (namespace, job) (increase(triage_probability_count[1d] offset 2h)) > 500)

        - record: triage:probability_sum:observed
          labels: { window: 12h }
          expr: sum by (namespace, job) (increase(triage_probability_sum[12h]))

        - record: triage:probability_sum:expected
          labels: { window: 12h }
          expr: |
            sum by (namespace, job) (increase(triage_probability_count[12h]))
            * sum by (namespace, job) (increase(triage_probability_sum[1d] offset 12h))
            / (sum by (namespace, job) (increase(triage_probability_count[1d] offset 12h)) > 500)

        # Each window requires enough expected frauds to rule out sampling noise. The last clause
        # excludes a night's higher mean, at which the sum is no higher than usual.
        - alert: TriageScoresShifted
          expr: |
            abs(log2(triage:probability_mean:15m / triage:probability_mean:1d_before)) > 1
            and (triage:probability_mean:15m + triage:probability_mean:1d_before)
              * sum by (namespace, job) (increase(triage_probability_count[15m])) > 30
            or group by (namespace, job) (
              abs(log2(triage:probability_sum:observed / (triage:probability_sum:expected < 100))) > 1
              and abs(sqrt(triage:probability_sum:observed) - sqrt(triage:probability_sum:expected)) > 1.5
              unless triage:probability_sum:observed{window="2h"} > triage:probability_sum:expected
                < on (namespace, job) group_left
                2 * sum by (namespace, job) (increase(triage_probability_sum[1d] offset 2h)) / 12
            )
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
