defaults: [gym, _self_]
id: dm_control/walker-walk-v0
action_repeat: 2
hints:
  total_steps: 200_000
  eval_interval: 10_000
  replay_steps: 1_000_000
