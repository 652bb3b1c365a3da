# The CrossQ of RLinf's ManiSkill example.
defaults: [rlinf_sac, _self_]
q_head_type: crossq
critic_actor_ratio: 2
hints:
  critic_layer_norm: false
