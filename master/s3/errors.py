"""S3's error codes, and the ones that TIGER's own failures become."""

from tiger import errors
from tiger.client.writer import DigestError

_CODES = {
    400: """
        AuthorizationHeaderMalformed AuthorizationQueryParametersError BadDigest BadRequest
        EntityTooLarge EntityTooSmall IncompleteBody InvalidArgument InvalidBucketName InvalidDigest
        InvalidLocationConstraint
        InvalidPart InvalidPartOrder InvalidPolicyDocument InvalidRequest InvalidRetentionPeriod
        InvalidStorageClass InvalidTag InvalidToken InvalidURI KeyTooLongError MalformedPOSTRequest
        MalformedTrailerError MalformedXML MaxMessageLengthExceeded
        MaxPostPreDataLengthExceededError MetadataTooLarge RequestTimeout XAmzContentSHA256Mismatch
    """,
    403: "AccessDenied InvalidAccessKeyId QuotaExceeded RequestTimeTooSkewed SignatureDoesNotMatch",
    404: """
        NoSuchBucket NoSuchBucketPolicy NoSuchCORSConfiguration NoSuchKey
        NoSuchLifecycleConfiguration NoSuchObjectLockConfiguration NoSuchTagSet NoSuchUpload
        NoSuchVersion NoSuchWebsiteConfiguration ObjectLockConfigurationNotFoundError
        ReplicationConfigurationNotFoundError ServerSideEncryptionConfigurationNotFoundError
    """,
    405: "MethodNotAllowed",
    409: "BucketAlreadyOwnedByYou BucketNotEmpty ConditionalRequestConflict InvalidBucketState",
    411: "MissingContentLength",
    412: "PreconditionFailed",
    416: "InvalidRange",
    500: "InternalError",
    501: "NotImplemented",
    503: "ServiceUnavailable SlowDown",
}
STATUS_OF_CODE = {code: status for status, codes in _CODES.items() for code in codes.split()}

_TRANSLATED = {
    DigestError: "BadDigest",
    errors.InputError: "InvalidArgument",
    errors.NotFoundError: "NoSuchKey",
    errors.DeniedError: "AccessDenied",
    errors.LockedError: "AccessDenied",
    errors.FullError: "QuotaExceeded",
    errors.ConflictError: "ServiceUnavailable",
    errors.UnavailableError: "ServiceUnavailable",
    errors.BusyError: "ServiceUnavailable",
}


class S3Error(errors.TigerError):
    def __init__(self, code: str, message: str, headers: dict[str, str] | None = None) -> None:
        super().__init__(message)
        self.code, self.status, self.headers = code, STATUS_OF_CODE.get(code, 400), headers or {}

    @classmethod
    def of(cls, error: errors.TigerError) -> "S3Error":
        if isinstance(error, S3Error):
            return error
        return cls(_TRANSLATED.get(type(error), "InternalError"), str(error))


def not_implemented(what: str) -> S3Error:
    return S3Error("NotImplemented", f"TIGER does not implement {what}")
