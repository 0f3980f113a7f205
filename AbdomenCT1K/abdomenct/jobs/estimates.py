"""What a list of steps will cost, in words."""

from abdomenct.jobs.runner import ExecutionConfig
from abdomenct.jobs.step import Cost, Step


def total_cost(steps: list[Step], execution: ExecutionConfig) -> Cost:
    """The time until the last step ends, if each takes the first free slot."""
    free_at_s, ends_s, disk_mb = [0.0] * execution.at_once, dict[str, float](), 0.0
    for step in steps:
        cost, slot = step.cost(execution.device), free_at_s.index(min(free_at_s))
        start_s = max([free_at_s[slot], *(ends_s.get(needed.folder, 0.0) for needed in step.needs)])
        ends_s[step.folder] = start_s + cost.seconds
        # A step that waits leaves its slot to others meanwhile.
        free_at_s[slot] += cost.seconds
        disk_mb += cost.disk_mb
    return Cost(max(ends_s.values(), default=0.0), disk_mb)


def cost_text(cost: Cost) -> str:
    disk = f"{cost.disk_mb / 1000:.1f} GB" if cost.disk_mb >= 1000 else f"{max(1, round(cost.disk_mb))} MB"
    for unit, unit_s in (("days", 86400), ("hours", 3600), ("minutes", 60)):
        if cost.seconds >= 2 * unit_s:
            return f"about {round(cost.seconds / unit_s)} {unit} and {disk}"
    return f"under 2 minutes and {disk}"
