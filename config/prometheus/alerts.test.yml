# Run with `promtool test rules`. Series have a value each minute, and each check lists every alert that fires.

rule_files:
  - alerts.yml

tests:
  - name: a failover is no alert, but minutes without a leader are
    interval: 1m
    input_series:
      - series: 'crsd_is_leader{cluster="a", job="crsd-leader", instance="n1"}'
        values: 1 1 0x10
      - series: 'crsd_is_leader{cluster="a", job="crsd-leader", instance="n2"}'
        values: 0 0 0 1 1 0x7
      - series: 'crsd_is_leader{cluster="b", job="crsd-leader", instance="m1"}'
        values: 1x12
    promql_expr_test:
      - expr: &firing sum without (alertstate) (ALERTS{alertstate="firing"})
        eval_time: 6m
        exp_samples: []
      - expr: *firing
        eval_time: 8m
        exp_samples:
          - {labels: '{alertname="CrsdNoLeader", severity="warning", cluster="a"}', value: 1}

  - name: no leader, when no candidate can even be scraped
    interval: 1m
    input_series:
      - series: 'up{cluster="a", job="crsd-leader", instance="n1"}'
        values: 0x10
    promql_expr_test:
      - expr: *firing
        eval_time: 3m
        exp_samples:
          - {labels: '{alertname="CrsdNoLeader", severity="warning", cluster="a"}', value: 1}
      - expr: *firing
        eval_time: 6m
        exp_samples:
          - {labels: '{alertname="CrsdNoLeader", severity="warning", cluster="a"}', value: 1}
          - {labels: '{alertname="CrsdDaemonDown", severity="warning", cluster="a", job="crsd-leader", instance="n1"}', value: 1}

  - name: two leaders for one scrape are a failover seen at two moments
    interval: 1m
    input_series:
      - series: 'crsd_is_leader{cluster="a", job="crsd-leader", instance="n1"}'
        values: 1x10
      - series: 'crsd_is_leader{cluster="a", job="crsd-leader", instance="n2"}'
        values: 0 1 0 0 1x6
    promql_expr_test:
      - expr: *firing
        eval_time: 2m
        exp_samples: []
      - expr: *firing
        eval_time: 6m
        exp_samples:
          - {labels: '{alertname="CrsdTwoLeaders", severity="critical", cluster="a"}', value: 1}

  - name: a reboot is no silent node, and a new leader goes on counting
    interval: 1m
    input_series:
      - series: 'crsd_node_up{cluster="a", job="crsd-leader", instance="n1", node="n3"}'
        values: 1 0 0 0 1 0 0 0 stale
      - series: 'crsd_node_up{cluster="a", job="crsd-leader", instance="n2", node="n3"}'
        values: _x8 0x5
    promql_expr_test:
      - expr: *firing
        eval_time: 4m
        exp_samples: []
      - expr: *firing
        eval_time: 11m
        exp_samples:
          - {labels: '{alertname="CrsdNodeSilent", severity="warning", cluster="a", node="n3"}', value: 1}

  - name: a parked guest, until it is retried
    interval: 1m
    input_series:
      - series: 'crsd_parked_guests{cluster="a", job="crsd-leader", instance="n1"}'
        values: 0 0 1 1 1 0x5
    promql_expr_test:
      - expr: *firing
        eval_time: 1m
        exp_samples: []
      - expr: *firing
        eval_time: 3m
        exp_samples:
          - {labels: '{alertname="CrsdGuestParked", severity="warning", cluster="a"}', value: 1}
      - expr: *firing
        eval_time: 8m
        exp_samples: []

  - name: overload that lasts, even with a dip, and not a spike
    interval: 1m
    input_series:
      - series: 'crsd_node_overloaded{cluster="a", job="crsd-leader", instance="n1", node="n1"}'
        values: 0x9 1x24 0 1x30
      - series: 'crsd_node_overloaded{cluster="a", job="crsd-leader", instance="n1", node="n2"}'
        values: 0x9 1x19 0x40
    promql_expr_test:
      - expr: *firing
        eval_time: 40m
        exp_samples: []
      - expr: *firing
        eval_time: 55m
        exp_samples:
          - {labels: '{alertname="CrsdLastingOverload", severity="warning", cluster="a", node="n1"}', value: 1}

  - name: a broken rule that no repair fixes
    interval: 1m
    input_series:
      - series: 'crsd_broken_rules{cluster="a", job="crsd-leader", instance="n1"}'
        values: 1x9 0 2x20
    promql_expr_test:
      - expr: *firing
        eval_time: 20m
        exp_samples: []
      - expr: *firing
        eval_time: 27m
        exp_samples:
          - {labels: '{alertname="CrsdRuleBroken", severity="warning", cluster="a"}', value: 1}

  - name: no headroom for longer than a short maintenance
    interval: 1m
    input_series:
      - series: 'crsd_node_headroom{cluster="a", job="crsd-leader", instance="n1", node="n1"}'
        values: 0x70
      - series: 'crsd_node_headroom{cluster="a", job="crsd-leader", instance="n1", node="n2"}'
        values: 1x70
    promql_expr_test:
      - expr: *firing
        eval_time: 50m
        exp_samples: []
      - expr: *firing
        eval_time: 65m
        exp_samples:
          - {labels: '{alertname="CrsdNoHeadroom", severity="warning", cluster="a", node="n1"}', value: 1}

  - name: 20 balancing moves an hour, of 30 allowed
    interval: 1m
    input_series:
      - series: 'crsd_moves_per_hour_limit{cluster="a", job="crsd-leader", instance="n1"}'
        values: 30x200
      - series: 'crsd_migrations_total{cluster="a", job="crsd-leader", instance="n1", work="evenness", outcome="succeeded"}'
        values: 0+0.334x200
    promql_expr_test:
      - expr: *firing
        eval_time: 1h
        exp_samples: []
      - expr: *firing
        eval_time: 3h
        exp_samples:
          - {labels: '{alertname="CrsdTooManyMigrations", severity="warning", cluster="a"}', value: 1}

  - name: drains and refusals are not too many migrations
    interval: 1m
    input_series:
      - series: 'crsd_moves_per_hour_limit{cluster="a", job="crsd-leader", instance="n1"}'
        values: 30x200
      - series: 'crsd_migrations_total{cluster="a", job="crsd-leader", instance="n1", work="overload", outcome="succeeded"}'
        values: 0+0.1x200
      - series: 'crsd_migrations_total{cluster="a", job="crsd-leader", instance="n1", work="overload", outcome="refused"}'
        values: 0+1x200
      - series: 'crsd_migrations_total{cluster="a", job="crsd-leader", instance="n1", work="drain", outcome="succeeded"}'
        values: 0+1x200
    promql_expr_test:
      - expr: *firing
        eval_time: 3h
        exp_samples: []

  - name: a frozen guest
    interval: 1m
    input_series:
      - series: 'crsd_frozen_guests{cluster="a", job="crsd-leader", instance="n1"}'
        values: 0 1 0 1x5
    promql_expr_test:
      - expr: *firing
        eval_time: 2m
        exp_samples: []
      - expr: *firing
        eval_time: 5m
        exp_samples:
          - {labels: '{alertname="CrsdGuestFrozen", severity="critical", cluster="a"}', value: 1}

  - name: a stranded guest
    interval: 1m
    input_series:
      - series: 'crsd_stranded_guests{cluster="a", job="crsd-leader", instance="n1"}'
        values: 0 1 0 1x5
    promql_expr_test:
      - expr: *firing
        eval_time: 2m
        exp_samples: []
      - expr: *firing
        eval_time: 5m
        exp_samples:
          - {labels: '{alertname="CrsdGuestStranded", severity="critical", cluster="a"}', value: 1}

  - name: twins
    interval: 1m
    input_series:
      - series: 'crsd_twins{cluster="a", job="crsd-leader", instance="n1"}'
        values: 0 1 0 1x5
    promql_expr_test:
      - expr: *firing
        eval_time: 2m
        exp_samples: []
      - expr: *firing
        eval_time: 5m
        exp_samples:
          - {labels: '{alertname="CrsdTwins", severity="critical", cluster="a"}', value: 1}

  - name: missed orders
    interval: 1m
    input_series:
      - series: 'crsd_orders_missed{cluster="a", job="crsd-leader", instance="n1"}'
        values: 0 0 0 1x5
    promql_expr_test:
      - expr: *firing
        eval_time: 2m
        exp_samples: []
      - expr: *firing
        eval_time: 4m
        exp_samples:
          - {labels: '{alertname="CrsdOrdersMissed", severity="critical", cluster="a"}', value: 1}

  - name: an unknown outcome, but not a long migration
    interval: 1m
    input_series:
      - series: 'crsd_migrations_in_flight{cluster="a", job="crsd-leader", instance="n1", phase="running"}'
        values: 1x20
      - series: 'crsd_migrations_in_flight{cluster="a", job="crsd-leader", instance="n1", phase="unknown"}'
        values: 0x9 1x10
    promql_expr_test:
      - expr: *firing
        eval_time: 12m
        exp_samples: []
      - expr: *firing
        eval_time: 16m
        exp_samples:
          - {labels: '{alertname="CrsdOutcomeUnknown", severity="warning", cluster="a"}', value: 1}

  - name: a storage error that lasts
    interval: 1m
    input_series:
      - series: 'crsd_storage_ok{cluster="a", job="crsd-leader", instance="n1"}'
        values: 1 0 1 0x5
    promql_expr_test:
      - expr: *firing
        eval_time: 2m
        exp_samples: []
      - expr: *firing
        eval_time: 6m
        exp_samples:
          - {labels: '{alertname="CrsdStorageTrouble", severity="warning", cluster="a", job="crsd-leader", instance="n1"}', value: 1}

  - name: a configuration that is not applied
    interval: 1m
    input_series:
      - series: 'crsd_config_current{cluster="a", job="crsd-leader", instance="n1"}'
        values: 1 0x20
    promql_expr_test:
      - expr: *firing
        eval_time: 10m
        exp_samples: []
      - expr: *firing
        eval_time: 17m
        exp_samples:
          - {labels: '{alertname="CrsdConfigNotApplied", severity="warning", cluster="a", job="crsd-leader", instance="n1"}', value: 1}

  - name: matters, each after its own wait and until it is over
    interval: 1m
    input_series:
      - series: 'crsd_matters{cluster="a", job="crsd-leader", instance="n1", kind="roll_failed"}'
        values: 0 1x20 0x5
      - series: 'crsd_matters{cluster="a", job="crsd-leader", instance="n1", kind="drain_stuck"}'
        values: 0 1x20 0x5
      - series: 'crsd_matters{cluster="a", job="crsd-leader", instance="n1", kind="long_drain"}'
        values: 0 1x20 0x5
      - series: 'crsd_matters{cluster="a", job="crsd-leader", instance="n1", kind="long_pause"}'
        values: 0 1x20 0x5
      - series: 'crsd_matters{cluster="a", job="crsd-leader", instance="n1", kind="rule_unusable"}'
        values: 0 1x20 0x5
      - series: 'crsd_matters{cluster="a", job="crsd-leader", instance="n1", kind="undelivered"}'
        values: 0 1x20 0x5
      - series: 'crsd_matters{cluster="a", job="crsd-leader", instance="n1", kind="advice"}'
        values: 0 1x20 0x5
    promql_expr_test:
      - expr: *firing
        eval_time: 3m
        exp_samples:
          - {labels: '{alertname="CrsdRollFailed", severity="warning", cluster="a"}', value: 1}
          - {labels: '{alertname="CrsdDrainStuck", severity="warning", cluster="a"}', value: 1}
          - {labels: '{alertname="CrsdLongDrain", severity="warning", cluster="a"}', value: 1}
          - {labels: '{alertname="CrsdLongPause", severity="warning", cluster="a"}', value: 1}
      - expr: *firing
        eval_time: 18m
        exp_samples:
          - {labels: '{alertname="CrsdRollFailed", severity="warning", cluster="a"}', value: 1}
          - {labels: '{alertname="CrsdDrainStuck", severity="warning", cluster="a"}', value: 1}
          - {labels: '{alertname="CrsdLongDrain", severity="warning", cluster="a"}', value: 1}
          - {labels: '{alertname="CrsdLongPause", severity="warning", cluster="a"}', value: 1}
          - {labels: '{alertname="CrsdRuleUnusable", severity="warning", cluster="a"}', value: 1}
          - {labels: '{alertname="CrsdUndelivered", severity="warning", cluster="a"}', value: 1}
          - {labels: '{alertname="CrsdAdviceWaits", severity="info", cluster="a"}', value: 1}
      - expr: *firing
        eval_time: 25m
        exp_samples: []
