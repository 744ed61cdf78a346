//! Sets up the S3 client from the usual AWS variables, and words its errors.

use std::error::Error as _;
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use object_store::aws::{AmazonS3, AmazonS3Builder, AmazonS3ConfigKey as Key};
use object_store::{ClientConfigKey, Error, RetryConfig};

use crate::store::REPLACED;

pub(super) fn connect(bucket: &str) -> Result<AmazonS3> {
    let mut builder = AmazonS3Builder::from_env().with_bucket_name(bucket);
    let may_use_instance_role =
        std::env::var("AWS_EC2_METADATA_DISABLED").is_ok_and(|value| value == "false");
    // With no credentials, the library would ask the instance metadata address and wait for it.
    ensure!(
        has_credentials(&builder) || may_use_instance_role,
        "no S3 credentials are set. Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY (for a profile: eval \
         \"$(aws configure export-credentials --format env)\"), AWS_EC2_METADATA_DISABLED=false to use this \
         machine's instance role, or AWS_SKIP_SIGNATURE=true for a public bucket"
    );
    let endpoint = builder.get_config_value(&Key::S3Endpoint).or(builder.get_config_value(&Key::Endpoint));
    if let Some(endpoint) = endpoint {
        let is_plain = endpoint.starts_with("http://");
        ensure!(
            is_plain || endpoint.starts_with("https://"),
            "AWS_ENDPOINT_URL must start with http:// or https://"
        );
        builder = builder.with_allow_http(is_plain);
    }
    // The default of 30 seconds is too short for an 8 MB part on a slow link.
    let timeout = Key::Client(ClientConfigKey::Timeout);
    if std::env::var_os("AWS_TIMEOUT").is_none() {
        builder = builder.with_config(timeout, "180s");
    }
    // An error means that another part of the process has installed it.
    #[expect(deprecated, reason = "the other provider, aws-lc, takes minutes to build")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let retry =
        RetryConfig { max_retries: 8, retry_timeout: Duration::from_secs(30), ..RetryConfig::default() };
    builder.with_retry(retry).build().map_err(explain)
}

fn has_credentials(builder: &AmazonS3Builder) -> bool {
    let is_set = |key: &Key| builder.get_config_value(key).is_some_and(|value| !value.is_empty());
    let sources: [&[Key]; 4] = [
        &[Key::AccessKeyId],
        &[Key::WebIdentityTokenFile, Key::RoleArn],
        &[Key::ContainerCredentialsRelativeUri],
        &[Key::ContainerCredentialsFullUri, Key::ContainerAuthorizationTokenFile],
    ];
    sources.iter().any(|keys| keys.iter().all(is_set))
        || builder.get_config_value(&Key::SkipSignature).is_some_and(|value| value == "true")
}

/// Only the code and message of a reply are kept: the rest can repeat the key and the session token.
pub(super) fn explain(error: Error) -> anyhow::Error {
    if matches!(error, Error::Precondition { .. }) {
        return anyhow!(REPLACED);
    }
    let text = error.to_string();
    let element = |tag| Some(text.split_once(&format!("<{tag}>"))?.1.split_once('<')?.0);
    let Some(code) = element("Code") else {
        let cause =
            std::iter::successors(error.source(), |&error| error.source()).last().map(ToString::to_string);
        return match cause.filter(|cause| !text.contains(cause)) {
            Some(cause) => anyhow!("{text}: {cause}"),
            None => anyhow!(text),
        };
    };
    let advice = match code {
        "NoSuchBucket" => "; create the bucket or check its name",
        "InvalidAccessKeyId" | "SignatureDoesNotMatch" | "ExpiredToken" | "InvalidToken" | "AccessDenied" => {
            "; check the credentials in AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and AWS_SESSION_TOKEN"
        }
        "PermanentRedirect" | "AuthorizationHeaderMalformed" => "; set AWS_REGION to the bucket's region",
        _ => "",
    };
    anyhow!("S3 says {code}: {}{advice}", element("Message").unwrap_or_default().trim_end_matches('.'))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn half_a_role_is_no_credentials() {
        let builder = AmazonS3Builder::new;
        assert!(!has_credentials(&builder()));
        assert!(!has_credentials(&builder().with_config(Key::RoleArn, "arn")));
        assert!(has_credentials(&builder().with_access_key_id("key")));
    }

    #[test]
    fn a_reply_that_repeats_the_token_is_cut_down() {
        let reply = "403: <Error><Code>SignatureDoesNotMatch</Code><Message>No match.</Message>\
                     <CanonicalRequest>x-amz-security-token:hunter2</CanonicalRequest></Error>";
        let message = format!("{:#}", explain(Error::Generic { store: "S3", source: reply.into() }));
        assert!(message.starts_with("S3 says SignatureDoesNotMatch: No match; check"), "{message}");
        assert!(!message.contains("hunter2"));
    }
}
