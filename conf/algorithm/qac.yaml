# Q actor-critic: a SARSA critic weights the policy gradient.
defaults: [a2c, _self_]
adv_type: q
hints:
  activation: relu
