defaults: [dmc_walker_walk, _self_]
id: dm_control/finger-spin-v0
