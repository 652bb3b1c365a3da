defaults: [dmc_walker_walk, _self_]
id: dm_control/cartpole-swingup-v0
action_repeat: 8
