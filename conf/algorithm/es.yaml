# Evolution strategies (Salimans et al. 2017). The population is env.num_envs.
defaults: [base/learner@_here_, _self_]
loss_type: evolution
adv_type: rank
sigma: 0.3
lr: 0.25
# The two of a mirrored pair meet the same episode, where the simulator can be told so.
group_size: ${unless_set:${env.batched},2,1}
hints:
  hidden_sizes: [32]
  activation: tanh
  normalize_observations: true
  num_envs: 32
  steps_factor: 50
  eval_factor: 10
