# The RLPD of RLinf's peg insertion example.
defaults: [rlpd, _self_]
gamma: 0.96
tau: 0.005
critic_actor_ratio: 4
hints:
  random_shift: 0
