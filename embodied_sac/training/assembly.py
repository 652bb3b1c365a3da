"""Building the trainer of a run that has begun: its first state, its compiled update, and the checks of a resume."""

from collections.abc import Callable
from dataclasses import asdict, replace

from embodied_sac.agents.learner import Learner
from embodied_sac.errors import RunError
from embodied_sac.networks.compiler import CompileError
from embodied_sac.sources.blank_batches import blank_batches
from embodied_sac.sources.choice import make_source
from embodied_sac.sources.source import Source, SourceContext, unrepeatable
from embodied_sac.training import exactness, warm_start
from embodied_sac.training.announcement import describe_robot, describe_run
from embodied_sac.training.callbacks import Callbacks
from embodied_sac.training.checkpoints import Checkpoint, Checkpoints
from embodied_sac.training.evaluations import Evaluations
from embodied_sac.training.metrics import reopen_metrics
from embodied_sac.training.preparation import OpenRun, Parts
from embodied_sac.training.record_keeper import RecordKeeper
from embodied_sac.training.reopening import Past
from embodied_sac.training.request import RunRequest
from embodied_sac.training.saving import Saver
from embodied_sac.training.trainer import Trainer


def assemble(
    request: RunRequest,
    past: Past,
    parts: Parts,
    run: OpenRun,
    checkpoints: Checkpoints,
    wall_seconds: Callable[[], float],
) -> Trainer:
    config, display, keeper, record = request.config, request.display, run.keeper, run.keeper.record
    learner, pool, evaluate = parts.learner, parts.envs.pool, parts.envs.evaluate
    context = SourceContext(learner, record, pool, parts.ease_in, request.stop, display, keeper.not_exact)
    source = make_source(context, run.data, parts.hindsight)
    start = _starting_point(request, past.saved, learner, source)

    demonstrated = run.data.demos.num_transitions if run.data.demos else 0
    lines = describe_run(config, record, learner.agent, pool.spec, parts.why_compiled, demonstrated)
    if not pool.spec.simulator:
        lines += describe_robot(config, record, learner.spaces, parts.ease_in, start.env_steps)
    display.say("\n".join(lines))
    _compile(request, keeper, learner, start)

    best = checkpoints.stored_best()
    if past.data and (reason := unrepeatable(config, pool.spec)):
        source.note_truncation(reason)
    if record.exact and past.saved and evaluate and best:
        exactness.check_evaluation(pool.spec, learner, evaluate, best, keeper.not_exact)
    doubts = exactness.callback_doubts(record, parts.callbacks, start)
    keeper.write()
    callbacks = Callbacks(parts.callbacks, learner, source, doubts if keeper.has_history else [], keeper.not_exact)
    callbacks.load(start)
    source.start()
    metrics = reopen_metrics(request.folder.metrics, start, best, pool.spec.simulator, display.say)
    return Trainer(
        config=config,
        learner=learner,
        source=source,
        evaluations=Evaluations(learner, evaluate, checkpoints, run.logger) if evaluate else None,
        callbacks=callbacks,
        saver=Saver(checkpoints, source, metrics, request.stop, start),
        metrics=metrics,
        logger=run.logger,
        display=display,
        stop=request.stop,
        horizons=record.horizons,
        wall_seconds=wall_seconds,
        now=start,
    )


def _starting_point(request: RunRequest, saved: Checkpoint | None, learner: Learner, source: Source) -> Checkpoint:
    if saved is None:
        source_state, state = source.first_state(warm_start.first_state(learner, request.folder))
        return Checkpoint(state, source_state)
    stopped_under = saved.stopped_under if saved.is_stopped(request.config) else None
    state, source_state = learner.restored(saved.learner), source.restored(saved.source)
    return replace(saved, learner=state, source=source_state, stopped_under=stopped_under)


def _compile(request: RunRequest, keeper: RecordKeeper, learner: Learner, start: Checkpoint) -> None:
    """Compile the update. If compiling fails and was not asked for, the update runs eagerly."""
    config, example = request.config, blank_batches(learner, start.learner)
    try:
        digest = learner.prepare(start.learner, example)
    except CompileError as error:
        request.stop.check()
        if config.compile is True and not config.model.has_own_modules:
            eagerly = f"{request.folder.resume_command} compile=false"
            raise RunError(f"Compiling failed: {error}\nTo run eagerly: {eagerly}") from error
        request.display.say(f"update   eager after all, because compiling failed: {error}")
        learner.run_eagerly()
        keeper.note(chosen=asdict(learner.backend))
        digest = learner.prepare(start.learner, example)
    keeper.note(code=keeper.record.code | {"the update": digest})
