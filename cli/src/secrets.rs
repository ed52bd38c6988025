//! `secrets`: makes a mesh's Kubernetes Secrets, once.
//!
//! A chart that made them itself would render differently each time. This only ever creates, so it needs no
//! right to read a Secret and cannot replace one.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail};
use k8s_openapi::api::core::v1::Secret;
use kube::api::{ObjectMeta, PostParams};
use kube::{Api, Client};
use nebula_transport::ServerIdentity;

use crate::block_on;

#[derive(clap::Args)]
#[command(arg_required_else_help = true)]
pub struct Args {
    /// A Secret that holds 256 random bits, in hex
    #[arg(long, value_name = "NAME/KEY", value_parser = |text: &str| pair(text, '/'))]
    random: Vec<(String, String)>,

    /// A Secret that holds a gateway certificate with its key, and its `fingerprint`
    #[arg(long, value_name = "NAME/KEY", value_parser = |text: &str| pair(text, '/'))]
    certificate: Vec<(String, String)>,

    /// A label for each of them
    #[arg(long, value_name = "NAME=VALUE", value_parser = |text: &str| pair(text, '='))]
    label: Vec<(String, String)>,

    /// Where to make them [default: the namespace of the pod, or of the kubeconfig's context]
    #[arg(long, env = "NEBULA_NAMESPACE")]
    namespace: Option<String>,
}

pub fn run(args: Args) -> Result<()> {
    let random = args
        .random
        .into_iter()
        .map(|(name, key)| (name, vec![(key, hex::encode(rand::random::<[u8; 32]>()))]));
    let certificates = args.certificate.into_iter().map(|(name, key)| {
        let identity = ServerIdentity::generate();
        (name, vec![(key, identity.to_pem()), ("fingerprint".to_owned(), identity.fingerprint().to_string())])
    });
    let mut secrets = BTreeMap::<String, BTreeMap<_, _>>::new();
    for (name, values) in random.chain(certificates) {
        secrets.entry(name).or_default().extend(values);
    }

    block_on(async {
        let client = Client::try_default().await.context("not in a pod, and no usable kubeconfig")?;
        let api =
            Api::namespaced(client.clone(), args.namespace.as_deref().unwrap_or(client.default_namespace()));
        for (name, values) in secrets {
            let labels = Some(args.label.iter().cloned().collect());
            let metadata = ObjectMeta { name: Some(name.clone()), labels, ..ObjectMeta::default() };
            let secret = Secret { metadata, string_data: Some(values), ..Secret::default() };
            match api.create(&PostParams::default(), &secret).await {
                Ok(_) => println!("made {name}"),
                Err(kube::Error::Api(status)) if status.is_already_exists() => println!("kept {name}"),
                Err(kube::Error::Api(status)) => bail!("cannot make the Secret {name}: {}", status.message),
                Err(error) => bail!("cannot make the Secret {name}: {error}"),
            }
        }
        Ok(())
    })
}

fn pair(text: &str, separator: char) -> Result<(String, String), String> {
    let (left, right) = text.split_once(separator).ok_or_else(|| format!("it has no {separator}"))?;
    Ok((left.to_owned(), right.to_owned()))
}
