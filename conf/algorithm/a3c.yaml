# Asynchronous advantage actor-critic (Mnih et al. 2016).
defaults: [a2c, _self_, override /collector@_global_.collector: process]
asynchronous: true
# Each gradient is a step or so out of date.
actor_optim:
  lr: 5.0e-4
hints:
  num_envs: 64
  round_transitions: 512
  num_workers: 2
