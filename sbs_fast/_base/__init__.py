"""What every layer uses: arrays, checks, seeds, files, locks and forks."""

import pkgutil

# As in the package above: in a checkout, the compiled module lies in the installed copy.
__path__ = pkgutil.extend_path(__path__, __name__)
