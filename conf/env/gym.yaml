# Any Gymnasium id. Every task preset starts from this file.
id: null
kwargs: {}
eval_kwargs: {}
wrappers: []
num_envs: 1
rollout_steps: ${rollout_for:${.num_envs}}
max_episode_steps: null
simulator: auto
hints:
  total_steps: 100_000
  eval_interval: 10_000
  eval_episodes: 10
  replay_steps: 192_000
