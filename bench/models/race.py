"""Times decoders in turn, and reports ours against each peer's best setting."""

import math
import time
from collections.abc import Callable

Decode = Callable[[], int]  # returns how many tokens it generated


def race(label: str, rounds: int, ours: Decode, **peers: Decode | dict[object, Decode]) -> None:
    """A peer may be a dict of its settings. The slower of those drop out after one round."""
    entries = {("", None): ours}
    for name, peer in peers.items():
        settings = peer if isinstance(peer, dict) else {None: peer}
        entries |= {(name, setting): decode for setting, decode in settings.items()}
    best, tokens = dict.fromkeys(entries, math.inf), {}
    for _ in range(rounds):
        for key, decode in entries.items():
            time.sleep(0.1)  # until the last one's threads have stopped spinning
            start = time.perf_counter()
            tokens[key] = decode()
            best[key] = min(best[key], time.perf_counter() - start)
        fastest = {name: min((k for k in best if k[0] == name), key=best.get) for name, _ in best}
        entries = {k: entries[k] for k in entries if best[k] < 1.1 * best[fastest[k[0]]]}
    seconds, notes = best["", None], []
    for name in peers:
        key = fastest[name]
        setting = "" if key[1] is None else f" at {key[1]}"
        count = "" if tokens[key] == tokens["", None] else f" ({tokens[key]} tokens)"
        notes.append(f"{best[key] / seconds:.2f}x {name.replace('_', ' ')}{setting}{count}")
    print(
        f"  {label:<44}{seconds:7.3f} s {tokens['', None]:6} tokens  {', '.join(notes)}", flush=True
    )
