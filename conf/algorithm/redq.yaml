# Randomized Ensembled Double Q-learning (Chen et al. 2021).
defaults: [sac, _self_]
update_epoch: ${updates_for:${env.num_envs},${env.hints.round_transitions},${times:${env.hints.round_transitions},20}}
critic_subsample_size: 2
actor_agg_q: mean
critic_actor_ratio: 20
hints:
  num_q_heads: 10
