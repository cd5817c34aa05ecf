//! Grants, an owner's part in an agreement, and signed results, as a caller asks for them.

use std::collections::BTreeMap;

use super::Database;
use super::command::typed_parameters;
use crate::access::Action;
use crate::sharing::{self, Agreement, Grant, Identity, PublicKey, Reader, Review, Signed, Source};
use crate::sql::number_parameters;
use crate::{Error, Result};

impl Database {
    /// Lets `reader` query `columns`, such as `visits(day, dx), codes`, with any that it has already.
    /// It gets their present and later rows, until a rotation. With no `columns`, its grant is made anew.
    ///
    /// ```
    /// # veilql::doc_example!(database {
    /// # let folder = tempfile::tempdir()?;
    /// # let readers_options = veilql::Options::new().passphrase("another horse").keyring(folder.path().join("keys"));
    /// database.sql("CREATE TABLE visits (member INT, day DATE, dx TEXT)").await?;
    /// let reader = veilql::Identity::open_or_create(&readers_options).await?.public_key();
    /// let grant = database.grant(reader, Some("visits(day, dx)")).await?;
    /// grant.write(folder.path().join("visits.grant"))?;
    /// assert_eq!(database.readers().await?[0].columns, grant.columns());
    /// # });
    /// ```
    pub async fn grant(&self, reader: PublicKey, columns: Option<&str>) -> Result<Grant> {
        sharing::grant(self.engine().clone(), reader, columns.map(str::to_owned)).await
    }

    /// Those who have been granted columns, and not revoked.
    pub async fn readers(&self) -> Result<Vec<Reader>> {
        sharing::readers(self.engine().clone()).await
    }

    /// [Rotates](Self::rotate_keys) everything, so that `reader` can read nothing that is stored from now
    /// on. That ends every grant, so each of the other [readers](Self::readers) needs a new one.
    pub async fn revoke(&self, reader: PublicKey) -> Result<()> {
        sharing::revoke(self.engine().clone(), reader).await
    }

    /// Offers `columns`, as they are now, to whoever proposes an [agreement](crate::joint). Its SQL finds
    /// their tables in the schema `name`.
    pub async fn source(&self, name: &str, columns: &str, owner: PublicKey) -> Result<Source> {
        sharing::source(self.engine().clone(), owner, name, columns).await
    }

    /// Plans an agreement, and checks its source against this database. [`Review::approve`] then signs it.
    pub async fn review(&self, agreement: &Agreement, owner: &Identity) -> Result<Review> {
        sharing::review(self.engine().clone(), agreement, owner).await
    }

    /// Runs a query on the newest commit, with the default settings, and signs that it gave these rows.
    /// `parameters` has a name and a value for each of its own, as text.
    pub async fn sign(
        &self,
        query: &str,
        parameters: &[(&str, &str)],
        signer: &Identity,
    ) -> Result<Signed> {
        // Temporary tables and a transaction's changes are under no pin.
        let (fresh, (numbered, names)) = (self.session(), number_parameters(query)?);
        let access = fresh.session.access(&numbered).await?;
        if access.action != Action::Read || access.uses_files {
            return Err(Error::invalid("a receipt is of a query that reads only the database"));
        }
        let used = parameters.iter().filter(|(name, _)| names.iter().any(|it| it == name));
        let texts =
            BTreeMap::from_iter(used.map(|(name, value)| (name.to_string(), value.to_string())));
        let output = fresh.sql_with(query, &typed_parameters(&fresh, query, &texts).await?).await?;
        sharing::sign(self.engine().clone(), signer, (query.to_owned(), texts), output).await
    }
}
