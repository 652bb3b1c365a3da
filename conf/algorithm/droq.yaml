# Dropout Q-functions (Hiraoka et al. 2022).
defaults: [sac, _self_]
update_epoch: ${updates_for:${env.num_envs},${env.hints.round_transitions},${times:${env.hints.round_transitions},20}}
actor_agg_q: mean
critic_actor_ratio: 20
hints:
  critic_layer_norm: true
  critic_dropout: 0.01
