defaults: [playground, _self_]
id: PandaPickCube-v1
hints:
  episode_steps: 150
