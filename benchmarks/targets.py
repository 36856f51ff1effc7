"""The kinds of target. Each judges the first result against its rivals."""

from collections.abc import Callable

from benchmarks.measure import TOLERANCE, Result, Target

ACCURATE = Target("error and memory only", lambda results: True)


def faster(factor: float, rival: str) -> Target:
    return _against(f"{factor:g}× the speed of {rival}", factor, lambda other: other.name == rival)


def within(factor: float, rival: str) -> Target:
    text = f"at most {factor:g}× the time of {rival}"
    return _against(text, 1 / factor, lambda other: other.name == rival)


def within_best(factor: float) -> Target:
    return _against(f"at most {factor:g}× the time of the best", 1 / factor, lambda other: True)


def faster_than_accurate_peers(factor: float) -> Target:
    return _against(f"{factor:g}× the speed of every accurate peer", factor, _is_accurate_peer)


def both(first: Target, second: Target) -> Target:
    """Both targets, or only the first where the second has no rival."""
    return Target(
        f"{first.text}, and {second.text}",
        lambda results: first.is_met(results) and second.is_met(results) is not False,
    )


def verdict(target: Target, results: list[Result]) -> str:
    """No target counts as met by a wrong answer, or above the memory bound."""
    ours = results[0]
    if ours.failure:
        return "FAILED"
    met = target.is_met(results)
    misses = {
        "time": met is False,
        "error": ours.error is not None and not ours.error <= ours.tolerance,
        "memory": bool(ours.bound and ours.memory and ours.memory > ours.bound),
    }
    if any(misses.values()):
        return f"MISSED ({', '.join(what for what, missed in misses.items() if missed)})"
    return "met" if met else "no rival ran"


def _is_accurate_peer(result: Result) -> bool:
    is_peer = not result.name.startswith(("gpca", "bare"))
    return is_peer and result.error is not None and result.error <= TOLERANCE


def _against(text: str, ratio: float, is_rival: Callable[[Result], bool]) -> Target:
    def is_met(results: list[Result]) -> bool | None:
        ours, *others = results
        times = [other.seconds for other in others if not other.failure and is_rival(other)]
        return min(times) >= ratio * ours.seconds if times else None

    return Target(text, is_met)
