# Any task of mjlab, named with env.id. Its actions are unbounded, so it also needs env.action_bounds.
defaults: [gym, _self_]
batched: mjlab
num_envs: ${envs_for:${algorithm.hints.gpu_envs},${oc.select:collector.num_workers,1}}
hints:
  total_steps: 300_000
  eval_interval: 30_000
  eval_episodes: 32
  replay_steps: 1_000_000
