# The CrossQ of RLinf's ManiSkill example.
defaults: [rlinf_sac, _self_]
q_head_type: crossq
critic_actor_ratio: 2
hints:
  actor_batch_norm: false
  critic_activation: relu
  critic_layer_norm: false
