//! Locking a card to a key.

use uenic_boot::{KeyRole, Otp, Policy};

use super::error::{incomplete, name, not_possible};
use super::survey::Survey;
use super::tenure::Card;
use super::{Key, Refusal, Role, SecureBoot, hex};
use crate::manage::Manager;
use crate::{Error, Result};

impl Manager {
    /// Makes all the checks of [`lock`](Self::lock), and writes nothing. Returns what the card would
    /// hold after it, or `None` if it is locked so already.
    pub fn plan_lock(&self, key: &Key, spare: Option<&Key>) -> Result<Option<SecureBoot>> {
        Card::of(self)?.exclusively("checking a key", |tenure| {
            let survey = Survey::take(tenure)?;
            let planned = plan(&survey, key, spare)?;
            Ok((planned != survey.policy.otp).then(|| SecureBoot::of(&planned)))
        })
    }

    /// From now on, and for good, the boot ROM refuses every image that neither `key` nor `spare`
    /// signed, or whose security counter is below that of an image confirmed before.
    ///
    /// `key` must have signed the running image, and that must be the confirmed one. A lock that
    /// was cut short leaves the card unlocked, and can be repeated with the same keys.
    pub fn lock(&self, key: &Key, spare: Option<&Key>) -> Result<SecureBoot> {
        let card = Card::of(self)?;
        card.exclusively("locking the card", |tenure| {
            let planned = plan(&Survey::take(tenure)?, key, spare)?;
            let is_burnt = planned.burn(&card);
            tenure.check()?;
            is_burnt.then(|| SecureBoot::of(&planned)).ok_or_else(|| {
                incomplete(
                    "the write-once storage does not hold what was written, so the card is not locked",
                    "try again with the same keys",
                )
            })
        })
    }
}

fn plan(survey: &Survey, key: &Key, spare: Option<&Key>) -> Result<Otp> {
    if !key.is_usable() || spare.is_some_and(|spare| !spare.is_usable()) {
        return Err(not_possible(
            "a key is no valid Ed25519 key",
            "make one with `uenic image keygen`",
        ));
    } else if spare == Some(key) {
        return Err(not_possible(
            "the spare is the same key",
            "make another with `uenic image keygen`",
        ));
    }
    let mut otp = survey.policy.otp.clone();
    if otp.is_locked() {
        let is_same = otp.key(KeyRole::First) == Some(*key)
            && !otp.is_first_key_retired()
            && spare.is_none_or(|spare| otp.key(KeyRole::Spare) == Some(*spare));
        return is_same.then_some(otp).ok_or_else(|| {
            not_possible(
                "the card is locked already, with other keys, which `uenic fw query` shows",
                "a card with no spare takes one from `uenic image sign --next-key`",
            )
        });
    }
    survey.refuse_during_trial()?;
    let is_confirmed =
        survey.with_role(Role::Confirmed).map(|state| state.slot) == survey.running_slot();
    let running = name(&survey.boot.running);
    let sign_first = "first flash, activate and confirm an image that this key signed";
    let Some(image) = survey.running_image().filter(|_| is_confirmed) else {
        let cause = format!("the card runs {running}, and not an intact, confirmed image");
        return Err(not_possible(cause, sign_first));
    };
    if !image.is_signed_by(key) {
        let why = if image.signature.is_some() { "signed with another key" } else { "unsigned" };
        let cause = format!("this key would reject the running image, {running}, which is {why}");
        return Err(not_possible(cause, sign_first));
    }

    if !otp.enrol(KeyRole::First, key) {
        return Err(left_over(&otp, KeyRole::First));
    }
    // A key that nobody named must not come to be trusted.
    let has_spare_right = match spare.or(image.next_key.as_ref().filter(|&next| next != key)) {
        Some(spare) => otp.enrol(KeyRole::Spare, spare),
        None => otp.key(KeyRole::Spare).is_none(),
    };
    if !has_spare_right {
        return Err(left_over(&otp, KeyRole::Spare));
    }
    otp.lock();
    let locked = Policy { otp, ..survey.policy };
    let cause = |refusal: Refusal| format!("a lock would reject the running image: {refusal}");
    let remedy =
        "`uenic fw query` shows what an earlier attempt has left in the write-once storage";
    locked.admit(&image).map_err(|refusal| not_possible(cause(refusal), remedy))?;
    Ok(locked.once_confirmed(&image, KeyRole::First))
}

fn left_over(otp: &Otp, role: KeyRole) -> Error {
    let which = if role == KeyRole::First { "key" } else { "spare key" };
    let cause = match otp.key(role) {
        Some(key) => format!("an unfinished lock has stored the {which} {}", hex(&key.digest())),
        None => format!("an unfinished lock has stored part of another {which}"),
    };
    not_possible(cause, "repeat it with the same keys")
}
