"""Put a licensee's stamp on image files."""

from ntlguard.api._command import takes
from ntlguard.api.flags.use import StampFlags
from ntlguard.core.files import as_path, one_or_more, write_atomic
from ntlguard.core.framing import Framing
from ntlguard.core.progress import progress
from ntlguard.core.results.commands import StampedFile, StampResult
from ntlguard.data.framing import with_margin
from ntlguard.data.picture_outputs import output_names, require_outside, require_writable
from ntlguard.data.pictures import find_pictures, read_pictures
from ntlguard.data.pixels import as_png
from ntlguard.formats.base import path_of
from ntlguard.formats.locate import locate_model
from ntlguard.models.code import OWN_CODE
from ntlguard.models.keyed import require_right_key, require_same_size, spec_of
from ntlguard.models.load import load_model
from ntlguard.vault.keys.key import read_authorization_key
from ntlguard.vault.keys.patterns import add_patch, stamp_patch


@takes(StampFlags)
def stamp(flags: StampFlags) -> StampResult:
    """Put a licensee's stamp on image files, so that a locked model works on them.

    Returns:
        Each file, with its stamped copy.

    Example:
        >>> ntlguard.stamp("photos/", key="key.json", out="stamped")
    """
    secret = read_authorization_key(as_path(flags.key))
    framing = Framing(size=secret.size)
    if flags.model is not None:
        spec = spec_of(found := locate_model(flags.model))
        require_same_size(secret, as_path(flags.key), spec, path_of(found))
        if spec.architecture != OWN_CODE:
            require_right_key(secret, as_path(flags.key), load_model(found), path_of(found))
        framing = spec.preprocessing
    folder = as_path(flags.out)
    arguments = [as_path(argument) for argument in one_or_more(flags.images)]
    require_outside(folder, arguments)
    pictures = find_pictures(arguments)
    targets = [folder / name for name in output_names(pictures, alone=len(set(arguments)) == 1)]
    require_writable(folder, pictures, targets, force=flags.force)

    pixels, patch = read_pictures(pictures, framing), stamp_patch(secret)
    with progress("stamping", len(targets), brief=True) as advance:
        for image, target in zip(pixels, targets, strict=True):
            write_atomic(target, as_png(with_margin(add_patch(image, patch), framing)))
            advance(1)
    files = [StampedFile(file=picture.file, stamped=target) for picture, target in zip(pictures, targets, strict=True)]
    return StampResult(out=folder, size=framing.side, images=len(files), files=files)
