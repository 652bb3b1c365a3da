defaults: [point_maze, _self_]
id: AntMaze_UMaze-v5
hints:
  total_steps: 1_000_000
  replay_steps: 1_000_000
