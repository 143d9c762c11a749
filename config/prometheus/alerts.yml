# Alerts for crsd. Those on the cluster leave out the label `instance`, so that a new leader raises no new alert.

groups:
  - name: crsd
    rules:
      - alert: CrsdNoLeader
        expr: group by (cluster) (up{job=~"crsd.*"} or crsd_is_leader) unless on (cluster) crsd_is_leader == 1
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: No candidate leads, so nothing is balanced or drained. Guests are not affected.
          action: Run `crsd doctor` on a candidate's node. It tests the broker, the access list and etcd.

      - alert: CrsdTwoLeaders
        expr: sum by (cluster) (crsd_is_leader) > 1
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "{{ $value }} candidates lead at once."
          action: >-
            Stop crsd-leader on all nodes but one. Then give every node the same `cluster`, `mqtt.brokers` and
            `leader.election`. If these are separate clusters, give their targets different `cluster` labels.

      - alert: CrsdNodeSilent
        expr: max by (cluster, node) (crsd_node_up) == 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.node }} sends no stats, so no guest moves to it or from it."
          action: If the node is up, run `crsd doctor` there and read `journalctl -u crsd-agent`.

      - alert: CrsdGuestParked
        expr: max by (cluster) (max_over_time(crsd_parked_guests[2m])) > 0
        labels:
          severity: warning
        annotations:
          summary: "Guests that failed to migrate too often, and are no longer tried: {{ $value }}."
          action: "`crsd status` names them. Fix the cause that `crsd explain GUEST` shows, then run `crsd retry GUEST`."

      - alert: CrsdLastingOverload
        expr: max by (cluster, node) (avg_over_time(crsd_node_overloaded[10m])) > 0.8
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.node }} has been overloaded for half an hour."
          action: >-
            `crsd status` says why nothing moves: the mode, a pause, a limit on moves, or guests that must stay.
            If no node has room, add capacity.

      - alert: CrsdRuleBroken
        expr: max by (cluster) (crsd_broken_rules) > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "Placement rules that are broken: {{ $value }}."
          action: >-
            `crsd status` names them, and `crsd plan` shows the repair or what prevents it.
            Repairs need the mode "rules" or "auto".

      - alert: CrsdNoHeadroom
        expr: max by (cluster, node) (crsd_node_headroom) == 0
        for: 1h
        labels:
          severity: warning
        annotations:
          summary: If {{ $labels.node }} failed, the other nodes could not take its guests.
          action: "`crsd capacity` shows which guests would have no place. Add memory or a node, or shrink guests."

      - alert: CrsdTooManyMigrations
        expr: >-
          sum by (cluster) (increase(crsd_migrations_total{work=~"overload|evenness|headroom", outcome!="refused"}[3h])) / 3
          > max by (cluster) (crsd_moves_per_hour_limit) / 2
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: Balancing has used more than half of `limits.moves_per_hour` over three hours.
          action: >-
            Look in `crsd history` for guests that go back and forth. Lower `balancer.steady.eagerness`, or raise
            `limits.cooldown`. `crsd pause` stops new migrations meanwhile.

      - alert: CrsdGuestFrozen
        expr: max by (cluster) (crsd_frozen_guests) > 0
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "Guests that two nodes report as running: {{ $value }}. Two copies can corrupt a shared disk."
          action: >-
            `crsd status` names the guest and both nodes. Stop the wrong copy with the hypervisor's own tools;
            crsd never does. If these are two guests of one name, rename one.

      - alert: CrsdGuestStranded
        expr: max by (cluster) (crsd_stranded_guests) > 0
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "Guests that are halted, locked or doubled until a person brings them back: {{ $value }}."
          action: "`crsd doctor` names each, with the commands that bring it back."

      - alert: CrsdTwins
        expr: max by (cluster) (crsd_twins) > 0
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "Names that two machines use: {{ $value }}. No guest moves to or from such a node."
          action: "`crsd doctor` names them. Give each machine its own host name or `node`, and its own certificates."

      - alert: CrsdOrdersMissed
        expr: max by (cluster) (max_over_time(crsd_orders_missed[2m])) > 0
        labels:
          severity: critical
        annotations:
          summary: The leader may have missed a pause or a drain, and has paused itself.
          action: Start the other leader candidates, check the drains in `crsd status`, then run `crsd resume`.

      - alert: CrsdOutcomeUnknown
        expr: max by (cluster) (crsd_migrations_in_flight{phase="unknown"}) > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "Migrations whose outcome is unknown: {{ $value }}. Each guest counts on both nodes meanwhile."
          action: >-
            Bring back the silent node's agent, which settles it. If that node is gone for good, find where the
            guest runs, then run `crsd retry GUEST`.

      - alert: CrsdStorageTrouble
        expr: crsd_storage_ok == 0
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} cannot write its state, and moves nothing that it cannot record."
          action: Run `crsd doctor` there, and free or remount the disk of `state_dir`. No restart is needed.

      - alert: CrsdDaemonDown
        expr: up{job=~"crsd.*"} == 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.job }} on {{ $labels.instance }} cannot be scraped."
          action: Check `systemctl status crsd-agent crsd-leader` there, and that `listen` is not loopback.

      - alert: CrsdConfigNotApplied
        expr: crsd_config_current == 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} runs on other settings than those in its file."
          action: Run `crsd check-config` there. If the file is valid, the change needs a restart of the service.

      - alert: CrsdRollFailed
        expr: max by (cluster) (max_over_time(crsd_matters{kind="roll_failed"}[1m])) > 0
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: A rolling update has stopped, and balancing rests.
          action: "`crsd status` says why. Then `crsd roll --resume`, or `crsd roll --abort`."

      - alert: CrsdDrainStuck
        expr: max by (cluster) (max_over_time(crsd_matters{kind="drain_stuck"}[1m])) > 0
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: "Drains in which no guest that is left can move: {{ $value }}."
          action: "`crsd status` says what holds each guest. `crsd undrain NODE` gives up."

      - alert: CrsdLongDrain
        expr: max by (cluster) (max_over_time(crsd_matters{kind="long_drain"}[1m])) > 0
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: "Nodes that have been drained for more than a day: {{ $value }}."
          action: "`crsd status` names them, and `crsd undrain NODE` puts one back in service."

      - alert: CrsdLongPause
        expr: max by (cluster) (max_over_time(crsd_matters{kind="long_pause"}[1m])) > 0
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: crsd has been paused for more than a day.
          action: "`crsd status` says who paused it, and why. `crsd resume` ends the pause."

      - alert: CrsdRuleUnusable
        expr: max by (cluster) (max_over_time(crsd_matters{kind="rule_unusable"}[1m])) > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: The guests of a rule's pool cannot be read.
          action: Run `crsd doctor` on the nodes that `crsd status` names.

      - alert: CrsdUndelivered
        expr: max by (cluster) (max_over_time(crsd_matters{kind="undelivered"}[1m])) > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "Endpoints that notifications do not reach: {{ $value }}."
          action: Run `crsd doctor --notify` on the leader's machine.

      - alert: CrsdAdviceWaits
        expr: max by (cluster) (max_over_time(crsd_matters{kind="advice"}[1m])) > 0
        for: 15m
        labels:
          severity: info
        annotations:
          summary: Moves await approval.
          action: "`crsd advice` gives the reasons, and `crsd approve` makes the moves."
