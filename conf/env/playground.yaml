# envpool's port of a MuJoCo Playground task, named with env.id. Only the critics read a privileged_state.
defaults: [envpool, _self_]
num_envs: ${envs_for:${at_least:8,${algorithm.hints.num_envs}},${oc.select:collector.num_workers,1}}
hints:
  total_steps: 500_000
  eval_interval: 25_000
  replay_steps: 1_000_000
  gamma: 0.97
