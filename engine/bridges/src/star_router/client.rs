//! A node as the client of a broker. It stores the documents that it hears, and takes its service's
//! targets.

use super::call::Parcel;
use super::follow_derived;
use super::frames::{Event, Message};
use super::member::Member;
use crate::zeromq::clerk::Clerk;
use crate::zeromq::duty::Duty;
use crate::zeromq::inflow::{Channel, Inflows};
use crate::zeromq::reactor::Served;
use bytes::Bytes;
use futures_lite::FutureExt;
use starplane_pipeline::transport::Count;
use starplane_pipeline::{Gateway, Offer};
use std::rc::Rc;
use std::time::Duration;

pub(crate) async fn serve(duty: &Rc<Duty>, gateway: &Gateway) -> Served {
    let member = Member::join(duty, &duty.plan().service, &duty.plan().topics)?;
    duty.ready();
    let publish = async |event, dtype: &str, document: &[u8]| {
        member
            .commands
            .send(&mut member.command(event, dtype, Bytes::copy_from_slice(document)))
            .await
    };
    let all = listen(duty, gateway, &member).or(follow_derived(duty, gateway, publish));
    duty.until_stop(Duration::ZERO, all).await?;
    duty.finish().await;
    Ok(())
}

async fn listen(duty: &Rc<Duty>, gateway: &Gateway, member: &Rc<Member>) -> Served {
    let (inflows, clerk) = (Inflows::unanswered(duty, gateway), Clerk::new(duty, gateway));
    let (plan, mut validator) = (gateway.plan(), gateway.plan().validator(gateway.plan().limits));
    let (target, mut replaced) = (plan.contract().dtype("target"), false);
    loop {
        let message: Message = member.hear().await?;
        let (document, replaces) = (message.document(), message.event == Event::Update);
        let is_target = validator.check(&document).is_ok_and(|it| Some(it.dtype) == target);
        match is_target.then(|| Parcel::within(&document)) {
            // Targets are published too, under the IDs of the members that they are for.
            Some(_) if message.topic != member.source => {}
            Some(Some(parcel)) => match parcel.ok().and_then(Parcel::into_request) {
                None => duty.warn(
                    Count::Malformed,
                    1,
                    "a target's `extensions.starplane` is not a call",
                ),
                Some((service, request)) => {
                    let member = member.clone();
                    let reply = move |verdict| {
                        let target = Parcel::replying(
                            verdict,
                            &service,
                            member.commands.duty.plan().message_bytes_max,
                        );
                        member.commands.send_aside(&mut member.command(
                            Event::Target,
                            &service,
                            target,
                        ));
                    };
                    match request {
                        Ok(request) => clerk.take(0, request, reply).await,
                        Err(refusal) => reply(refusal),
                    }
                }
            },
            _ if !duty.plan().grant.has(starplane_pipeline::Scope::Write) => {
                duty.count(Count::Forbidden, 1)
            }
            _ => {
                // An update must not pass the document that it replaces.
                if std::mem::replace(&mut replaced, replaces) != replaces {
                    inflows.settled().await;
                }
                inflows
                    .offer(Channel { replaces, ..Channel::default() }, (), Offer::Text(document))
                    .await?;
            }
        }
    }
}
