# envpool's port of a Meta-World task.
defaults: [envpool, _self_]
id: MetaWorld/Reach-v3
kwargs:
  # Otherwise the goal's place in the observation holds zeros.
  partially_observable: false
num_envs: ${envs_for:${at_least:8,${algorithm.hints.num_envs}},${oc.select:collector.num_workers,1}}
hints:
  episode_steps: 500
  total_steps: 100_000
  replay_steps: 1_000_000
