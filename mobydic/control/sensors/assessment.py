"""Estimate the chosen sensor's free-run error on a new recording.

The search's own cross-validated error is too low. It is the least of many, it comes from short
runs that restart from true values, and it says nothing of inputs unlike the recorded ones. Three
checks each see one way to fail, and the estimate is the largest of their figures:

1. Cross-validation over long parts of the data, which the search did not use as folds.
2. Drift: the error that builds up in a run as long as a whole recording.
3. Disagreement, on made-up inputs, between sensors that fit the data about equally well.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from mobydic.arguments import FloatArray
from mobydic.control.sensors.recurrence import Recurrence
from mobydic.control.sensors.segments import Segments
from mobydic.control.sensors.training import SensorTrainer, SensorTrial

END_PARTS = 8  # the mean error over the last eighth of a run is its offset, clear of the noise
FEW_SEGMENTS = 12  # with fewer, much of the training data shares a segment with a held-out part
# A random walk's mean square is 1/2 of its final variance. The drift that was fitted to another
# such walk adds 1/3.
WALK_SHARE = 1 / 2 + 1 / 3
START_ERROR = 0.01  # of the range of z: a wrong start small enough to act linearly
HELD_PLACES = np.arange(-2, 7) / 4  # in the range of z and past it: where loop gains are compared
MOST_RIVALS = 8  # sensors from the search that are compared with the chosen one
RIVAL_ERROR = 2.0  # times the chosen sensor's error: the most that a rival may have
SHUFFLED_BLOCKS = 12  # in one lap of the path: many joints, yet blocks long enough to settle in
SHUFFLED_ROWS, MOST_SHUFFLES = 2**13, 4  # short data are shuffled several times, to steady the mean
# The data do not determine the sensor if the disagreement is both this many times the other checks'
# error and this share of z's standard deviation. On simulated plants the factor is typically
# below 2 in open loop, and above 8 in closed loop along a repeated path.
UNDETERMINED_FACTOR, UNDETERMINED_SHARE = 4.0, 0.05
NOTABLE_FACTOR = 2.0  # a check that raises the estimate by this factor is named in a caveat

UNSEEN_PARTS = "it does much worse on long parts of the data that it was not trained on"
DRIFT = "errors add up over a long run"
DISAGREEMENT = (
    "sensors that fit the data equally well disagree on other inputs, as after a test in closed "
    "loop or along one path. Record more varied inputs, in open loop if possible"
)


def assess(
    sensor: Recurrence,
    ranking: Sequence[SensorTrial],
    trainer: SensorTrainer,
    segments_of: Callable[[int], Segments],
) -> tuple[FloatArray, tuple[str, ...]]:
    """Return the RMSE of each estimated signal, and the reasons if it is far above the search's.

    Args:
        sensor: The chosen sensor, trained on all the data.
        ranking: The search's trials, the chosen one first.
        trainer: The one that the search used.
        segments_of: Cuts the data into segments of about a given length.
    """
    best, path = ranking[0], trainer.segments.path
    parts, whole = segments_of(path.longest_part), segments_of(int(path.lengths.max()))
    retrained, errors = _cross_validate(best, trainer, parts)
    held_out = np.maximum(best.rmse, _rms(errors[parts.scored]))

    with_drift = np.maximum(
        np.hypot(held_out, _carried_offset(sensor, parts, errors)),
        _rms((whole.estimates(sensor) - whole.targets)[whole.scored]),
    )

    # Among mechanical sensors, one that fits a path far better may be no nearer the truth.
    most = np.inf if best.hyperparameters.motion else RIVAL_ERROR * best.rmse
    rivals = [trial.model for trial in ranking if (trial.rmse <= most).all()]
    disagreement = _disagreement(sensor, rivals[:MOST_RIVALS] + retrained, whole)
    # Where the data do not determine the sensor, the rivals share much of its error, such as a
    # learnt controller. Their distance then understates it, so claim no more than z's mean gives.
    deviation = whole.targets[whole.scored].std(axis=0)
    undetermined = disagreement > np.maximum(
        UNDETERMINED_FACTOR * with_drift, UNDETERMINED_SHARE * deviation
    )
    if not best.hyperparameters.motion:  # whose few weights have no room for a controller
        disagreement = np.where(undetermined, np.maximum(disagreement, deviation), disagreement)

    rmse, caveats = np.maximum(with_drift, disagreement), []
    if (held_out > np.maximum(NOTABLE_FACTOR * best.rmse, rmse / NOTABLE_FACTOR)).any():
        caveats.append(UNSEEN_PARTS)
    if (with_drift > np.maximum(NOTABLE_FACTOR * held_out, rmse / NOTABLE_FACTOR)).any():
        caveats.append(DRIFT)
    if (disagreement > NOTABLE_FACTOR * with_drift).any():
        caveats.append(DISAGREEMENT)
    return rmse, tuple(caveats)


def runs_away(sensor: Recurrence, box: FloatArray) -> bool:
    """Tell whether an estimate's feedback is stable within the data's box, but not just outside.

    With its past held at some value, and all else at its level, an estimate's *loop gain* is the
    slope of its next value by that one. Above 1, it moves ever further away.
    """
    measured, rows = sensor.signals.measured, sensor.depth + 1
    for output, (low, high) in enumerate(box.T[measured:]):
        held = np.clip(low + (high - low) * HELD_PLACES, *sensor.limits[:, output])
        history = np.tile(sensor.level, (len(held) * rows, 1))
        history[:, measured + output] = np.repeat(held, rows)
        values = sensor.function(sensor.points(history)[rows - 1 :: rows]).reshape(len(held), -1)
        # By how much the next value outruns the held one, from each place to the next.
        excess = np.diff(values[:, output] - (0 if sensor.incremental else held))
        inside = (HELD_PLACES[:-1] >= 0) & (HELD_PLACES[1:] <= 1)
        if (excess[inside] < 0).all() and (excess[~inside] > 0).any():
            return True
    return False


def _cross_validate(
    best: SensorTrial, trainer: SensorTrainer, segments: Segments
) -> tuple[list[Recurrence], FloatArray]:
    """Train without each part of the path in turn, and run over that part.

    Return those sensors, and their errors as rows x estimates. The errors are 0 in a part without
    which nothing can be trained.
    """
    if best.model.incremental and len(trainer.segments.spans) < FEW_SEGMENTS:
        # An integrator's later rows would tell the training how it fared in a held-out part.
        trainer = replace(trainer, segments=segments)
    searched, parts = trainer.segments, segments.path.parts
    models, errors = [], np.zeros_like(segments.targets)
    for part in np.unique(parts[segments.path_rows[segments.scored]]):
        rows = searched.scored & (parts[searched.path_rows] != part)
        if not trainer.can_train(best.form, rows):
            continue
        model = trainer.retrain(best, rows)
        held = segments.scored & (parts[segments.path_rows] == part)
        errors[held] = (segments.estimates(model) - segments.targets)[held]
        models.append(model)
    return models, errors


def _carried_offset(sensor: Recurrence, segments: Segments, errors: FloatArray) -> FloatArray:
    """Return the RMS offset that earlier segments would hand on, in a run over a whole recording.

    If a segment ends with the error e and keeps a share k of a wrong start, then j of them leave
    e (k + k^2 + ... + k^j). That is next to nothing unless the sensor integrates.

    A few ends may all be small by chance. So for an incremental sensor the offset is at least that
    of a random walk, whose rate comes from the changes of the errors over many short blocks.
    """
    nudge = START_ERROR * np.ptp(segments.targets[segments.scored], axis=0)
    shift = np.append(np.zeros(segments.measured), nudge)
    nudged = replace(segments, initial=segments.initial + shift)
    left = np.abs(nudged.estimates(sensor) - segments.estimates(sensor))
    squares, lengths = [], []
    for span in segments.spans:
        if len(own := errors[span][segments.scored[span]]):
            length = span.stop - span.start
            kept = np.minimum(left[span.stop - 1] / np.where(nudge > 0, nudge, 1), 1)
            earlier = np.arange(max(round(segments.path.recording_length / length), 1))
            carried = np.cumsum(kept ** earlier[:, None], axis=0) - 1
            square = (own[-len(own) // END_PARTS :].mean(axis=0) * _rms(carried)) ** 2
            if sensor.incremental and (block := len(own) // END_PARTS):
                blocks = segments.path.recording_length * len(own) / length / block
                walk = _rms(own[block:] - own[:-block]) ** 2 * blocks * WALK_SHARE
                square = np.maximum(square, kept**2 * walk)
            squares.append(square)
            lengths.append(length)
    return np.asarray(np.sqrt(np.average(squares, axis=0, weights=lengths)))


def _disagreement(
    sensor: Recurrence, others: Sequence[Recurrence], segments: Segments
) -> FloatArray:
    """Return the median RMS distance of the others' free runs from the sensor's, on new inputs.

    The inputs are a moving-block bootstrap of u and y. Their z is unknown, but two sensors cannot
    both be right where they disagree. A joint between blocks is a jump that no plant made, so only
    the second half of each block counts.
    """
    rng, rows = np.random.default_rng(0), np.arange(len(segments.initial))
    length = max(min(segments.path.distinct_rows, len(rows)) // SHUFFLED_BLOCKS, 1)
    blocks, within = np.divmod(rows, length)
    settled = segments.scored & (within >= length // 2)
    if not settled.any():
        settled = segments.scored
    measured = slice(segments.measured)
    distances = []  # shuffles x others x estimates
    for _ in range(int(np.clip(SHUFFLED_ROWS // len(rows), 1, MOST_SHUFFLES))):
        sources = rng.integers(len(rows) - length + 1, size=blocks[-1] + 1)[blocks] + within
        initial = segments.initial.copy()
        for span in segments.spans:  # the rows to start from stay, since they must agree with z
            initial[span, measured] = segments.initial[sources[span], measured]
        shuffled = replace(segments, initial=initial)
        own = shuffled.estimates(sensor)[settled]
        distances.append([_rms(shuffled.estimates(other)[settled] - own) for other in others])
    return np.asarray(np.median(_rms(np.array(distances)), axis=0))


def _rms(values: FloatArray) -> FloatArray:
    return np.asarray(np.sqrt(np.mean(np.square(values), axis=0)))
