# Any task of Isaac Lab 3, named with env.id. Most also need env.action_bounds.
defaults: [mjlab, _self_]
batched: isaaclab
eval_in_place: true
hints:
  # Each evaluation cuts the training episodes off, so several whole ones must fit between two evaluations.
  eval_interval: 100_000
  eval_episodes: ${env.num_envs}
