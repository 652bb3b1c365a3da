defaults: [dmc_walker_walk, _self_]
id: dm_control/reacher-easy-v0
action_repeat: 4
