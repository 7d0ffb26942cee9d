"""msgpack, extended so that an error can be a whole reply or one item of a batch."""

from collections.abc import Iterable
from typing import Any, Self, TypeVar

from msgspec import DecodeError, ValidationError
from msgspec.msgpack import Decoder, Encoder, Ext

from tiger import errors
from tiger.errors import InputError, TigerError

T = TypeVar("T")

ID_BYTES = 8

_ERROR, _PERMITTED = 1, 2
_EXTENSIONS = b"\xc7\xc8\xc9\xd4\xd5\xd6\xd7\xd8"
"""The first bytes that msgpack gives an extension type."""
_KINDS: dict[str, type[TigerError]] = {
    "input": errors.InputError,
    "not_found": errors.NotFoundError,
    "full": errors.FullError,
    "locked": errors.LockedError,
    "denied": errors.DeniedError,
    "conflict": errors.ConflictError,
    "corrupt": errors.CorruptError,
    "busy": errors.BusyError,
    "unavailable": errors.UnavailableError,
}


class PermittedBlob(int):
    """A blob's id that is packed with its permit. See `tiger.wire.permits`."""

    permit: bytes

    @classmethod
    def of(cls, blob: int, permit: bytes) -> Self:
        made = cls(blob)
        made.permit = permit
        return made


def _pack_other(value: object) -> Any:
    if isinstance(value, PermittedBlob):
        return Ext(_PERMITTED, value.to_bytes(ID_BYTES) + value.permit)
    if isinstance(value, TigerError):
        kind = next((tag for tag, kind in _KINDS.items() if isinstance(value, kind)), "")
        return Ext(_ERROR, pack((kind, str(value))))
    for plain in (float, str):  # such as NumPy's
        if isinstance(value, plain):
            return plain(value)
    raise InputError(f"{value!r} cannot be sent in a message")


def _unpack_error(_code: int, packed: Any) -> TigerError:
    kind, text = unpack(packed)
    return _KINDS.get(kind, TigerError)(text)


def decoder(kind: Any) -> Decoder[Any]:
    return Decoder(kind, ext_hook=_unpack_error)


_encode, _UNTYPED = Encoder(enc_hook=_pack_other).encode, decoder(Any)


def pack(message: Any) -> bytes:
    try:
        return _encode(message)
    except (OverflowError, UnicodeEncodeError) as error:
        raise InputError(f"the message cannot be sent: {error}") from None


def unpack(packed: bytes | bytearray, typed: Decoder[Any] = _UNTYPED) -> Any:
    try:
        return typed.decode(packed)
    except ValidationError as error:
        raise InputError(f"the message is malformed: {error}") from None
    except (DecodeError, RecursionError, TypeError, ValueError):
        raise InputError("the message is not valid msgpack") from None


def is_error(reply: bytes) -> bool:
    return bool(reply) and reply[0] in _EXTENSIONS


def with_errors(items: Iterable[T | Ext]) -> list[T | TigerError]:
    """The items of a typed batch, in which a failure is still packed."""
    return [_unpack_error(one.code, one.data) if isinstance(one, Ext) else one for one in items]
