//! A notice as plain-text mail. Nothing that a handler wrote goes into a header.

use lettre::{
    AsyncSmtpTransport, AsyncTransport, Message, Tokio1Executor,
    message::{Mailbox, header::ContentType},
    transport::smtp::{
        authentication::Credentials,
        client::{Tls, TlsParameters},
    },
};

use super::{
    destination,
    error::{Error, unreachable},
    outgoing::Outgoing,
};
use crate::api::{CircuitState, Mail, MailTls, whole_second};

fn text(Outgoing { settings, key, notice, link, .. }: &Outgoing<'_>) -> String {
    let effect = match notice.state {
        CircuitState::Open => "Its services are stopped. Their events wait in the hub.",
        CircuitState::HalfOpen => "Its services are being tried with one event at a time.",
        CircuitState::Closed => "Its services go on from their checkpoints.",
    };
    let mut parts = vec![
        format!("Circuit {key} became {:?} at {}:", notice.state, whole_second(notice.time)),
        format!("    {}", notice.message),
        effect.to_owned(),
    ];
    if let Some(link) = link {
        parts.push(format!("To see the failures and the backlog, and to close the circuit:\n{link}"));
        if settings.external_url.is_none() {
            let namespace = &settings.namespace;
            parts.push(format!(
                "That link needs this to be running:\n    kubectl -n {namespace} port-forward service/penstock 8080"
            ));
        }
        parts.push(format!(
            "Or close it from a terminal:\n    penstock circuit close {} -n {}",
            key.name, key.namespace
        ));
    }
    parts.join("\n\n") + "\n"
}

fn message(outgoing: &Outgoing<'_>, mail: &Mail) -> Result<Message, Error> {
    let mailbox =
        |text: &String| text.parse::<Mailbox>().map_err(|_| Error::Malformed(format!("the address {text:?}")));
    let Outgoing { key, notice, circuit, .. } = outgoing;
    let uid = circuit.metadata.uid.as_deref().unwrap_or_default();
    let mut message = Message::builder()
        .from(mailbox(&mail.from)?)
        .subject(format!("Circuit {key} is {:?} ({:?})", notice.state, notice.reason))
        .message_id(Some(format!("<{}.{uid}@penstock.dev>", notice.transition)))
        .header(ContentType::TEXT_PLAIN);
    for to in &mail.to {
        message = message.to(mailbox(to)?);
    }
    message.body(text(outgoing)).map_err(|_| Error::Malformed("the list of recipients".to_owned()))
}

pub async fn send(outgoing: &Outgoing<'_>, mail: &Mail) -> Result<(), Error> {
    let message = message(outgoing, mail)?;
    let verified = || TlsParameters::new(mail.host.clone()).map_err(|error| unreachable(&error));
    let (tls, usual_port) = match mail.tls {
        MailTls::StartTls => (Tls::Required(verified()?), 587),
        MailTls::Implicit => (Tls::Wrapper(verified()?), 465),
        MailTls::None => (Tls::None, 25),
    };
    let mut credentials = None;
    if let Some(secret) = &mail.credentials_secret_ref {
        let (user, password) =
            (outgoing.secret_key(&secret.name, "username"), outgoing.secret_key(&secret.name, "password"));
        credentials = Some(Credentials::new(user.await?, password.await?));
    }
    let mut failure = Error::Unresolved;
    for address in destination::resolve(&mail.host, mail.port.unwrap_or(usual_port)).await? {
        let builder = AsyncSmtpTransport::<Tokio1Executor>::builder_dangerous(address.ip().to_string());
        let builder = builder.port(address.port()).tls(tls.clone());
        let builder = credentials.iter().cloned().fold(builder, |builder, login| builder.credentials(login));
        match builder.build::<Tokio1Executor>().send(message.clone()).await {
            Ok(_) => return Ok(()),
            Err(error) if error.is_response() => failure = Error::Answer("something other than SMTP".to_owned()),
            Err(error) => match error.status() {
                Some(code) => return Err(Error::Answer(format!("SMTP {code}"))),
                None => failure = unreachable(&error),
            },
        }
    }
    Err(failure)
}
