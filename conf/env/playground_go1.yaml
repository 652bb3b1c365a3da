# envpool's port of a MuJoCo Playground task. Only the critics read its privileged_state.
defaults: [envpool, _self_]
id: Go1JoystickFlatTerrain-v1
num_envs: ${envs_for:${at_least:8,${algorithm.hints.num_envs}},${oc.select:collector.num_workers,1}}
hints:
  total_steps: 500_000
  eval_interval: 25_000
  replay_steps: 1_000_000
  gamma: 0.97
