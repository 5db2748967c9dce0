//! Listens to one run of a service on D-Bus.

use futures_util::{Stream, StreamExt, future};
use zbus::names::OwnedUniqueName;
use zbus::{Connection, Message, MessageStream};

/// The signals that match `rule` and come from `owner`. Keep it drained: a full stream stalls the
/// whole connection.
///
/// The rule must give the service's well-known name. The bus drops a rule with a unique name when
/// that client leaves, and zbus then fails to remove it and keeps its queue forever.
pub async fn signals_from(
    bus: &Connection,
    owner: OwnedUniqueName,
    rule: String,
) -> zbus::Result<impl Stream<Item = Message> + Unpin + use<>> {
    let stream = MessageStream::for_match_rule(&*rule, bus, None).await?;
    // Any client can address a signal to us, whatever the rule says.
    let is_own = move |message: &Message| message.header().sender() == Some(owner.inner());
    Ok(stream.filter_map(move |message| future::ready(message.ok().filter(&is_own))))
}
