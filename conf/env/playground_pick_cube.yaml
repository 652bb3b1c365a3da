defaults: [playground_go1, _self_]
id: PandaPickCube-v1
hints:
  episode_steps: 150
