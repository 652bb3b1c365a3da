# REINFORCE (Williams 1992).
defaults: [a2c, _self_]
adv_type: return
normalize_rewards: false
actor_optim:
  lr: 5.0e-3
hints:
  activation: relu
  num_envs: 8
