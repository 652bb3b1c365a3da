# CrossQ (Bhatt et al. 2024).
defaults: [sac, _self_]
q_head_type: crossq
critic_actor_ratio: 3
actor_optim: &optim
  lr: 1.0e-3
  beta1: 0.5
critic_optim: *optim
hints:
  critic_hidden_sizes: [2048, 2048]
