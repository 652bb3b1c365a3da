defaults: [dmc_cartpole_swingup, _self_]
id: dm_control/cartpole-balance-v0
hints:
  total_steps: 100_000
  eval_interval: 5000
