defaults: [dmc_walker_walk, _self_]
id: dm_control/cheetah-run-v0
action_repeat: 4
hints:
  total_steps: 1_000_000
