"""What it means when a known capture's folder has changed: a new export, or another night."""

from dataclasses import replace

from ascend_assets.model.capture import Capture
from ascend_assets.readers.captures.identity import Span, overlap, simultaneous, time_span
from ascend_assets.store.registry import CaptureEntry, Registry


def record(registry: Registry, entry: CaptureEntry, capture: Capture, slack_ns: float) -> None:
    """Put a newly described capture in the place of the one that had its name, if one did."""
    visit = _earlier_visit(registry, entry, capture, slack_ns)
    for earlier in registry.captures(entry.root, name=entry.name):
        before = registry.load_capture(earlier)
        if visit or not _is_same_collection(registry, earlier, before, capture, slack_ns):
            registry.mark_overwritten(earlier)
        elif _detail(capture) < _detail(before):
            return  # People delete tables to make room. That must not cost them the results.
        else:
            entry = replace(entry, job=earlier.job, run=earlier.run)
    if visit:
        registry.drop_capture(visit)
        entry = replace(entry, job=visit.job, run=visit.run)
    registry.put_capture(entry, capture)


def _earlier_visit(
    registry: Registry, entry: CaptureEntry, capture: Capture, slack_ns: float
) -> CaptureEntry | None:
    """The record of this very profile, if it was overwritten and has now been put back."""
    now = time_span(capture)
    for old in registry.predecessors(entry):
        then = _span(old)
        if now and then and overlap(then, now) >= -slack_ns:
            before = registry.load_capture(old)
            complete = _detail(capture) >= _detail(before)
            if complete and _is_same_collection(registry, old, before, capture, slack_ns):
                return old
    return None


def _is_same_collection(
    registry: Registry, entry: CaptureEntry, before: Capture, after: Capture, slack_ns: float
) -> bool:
    then, now = time_span(before), time_span(after)
    if then and now and before.content_key != after.content_key and _have_kernels(before, after):
        return simultaneous(then, now)
    if now and not then and before.content_key and entry.run:
        peers = map(_span, registry.captures(entry.root, run=entry.run))
        then = next(filter(None, peers), None)
    if then and now:
        # They may have their times from different files, such as an end marker and a table.
        return overlap(then, now) >= -slack_ns
    # Other kernels of unknown date may be another night's, copied halfway.
    return not (then and _have_kernels(after) and before.content_key != after.content_key)


def _span(entry: CaptureEntry) -> Span | None:
    return (entry.started_ns, entry.ended_ns) if entry.started_ns and entry.ended_ns else None


def _detail(capture: Capture) -> tuple[bool, bool]:
    """Kernels tell more than their statistics, and those more than nothing."""
    has_kernels = bool(capture.files.kernels or capture.files.database)
    return has_kernels, has_kernels or bool(capture.files.statistics)


def _have_kernels(*captures: Capture) -> bool:
    return all(_detail(capture)[0] for capture in captures)
