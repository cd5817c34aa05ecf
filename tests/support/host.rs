//! A host that records every byte that it is given, and alters what it is told to.

use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use bytes::Bytes;
use futures::channel::oneshot;
use veilql::Options;
use veilql_protocol::encoding::to_cbor;
use veilql_protocol::host::{Executed, Host, Listed, Output};
use veilql_protocol::name::{Directory, ObjectName};
use veilql_protocol::stage::{HostPort, Request, TrustedStage};
use veilql_protocol::{Fault, FaultKind};

/// Something that passes through the host's hands.
pub enum Message<'a> {
    /// Whether a call is carried out.
    Before(Call, &'a mut Result<(), Fault>),
    /// Whether a call that was carried out is said to have been.
    After(Call, &'a mut Result<(), Fault>),
    Newest(&'a mut Option<u64>),
    Got(ObjectName, &'a mut Option<Bytes>),
    Plan(&'a mut Bytes),
    Job(&'a mut Bytes),
    Ask(&'a mut Request),
    Reply(&'a Request, &'a mut Bytes),
    Output(&'a mut Vec<Bytes>),
    /// Whether an object was stored.
    Created(ObjectName, &'a mut bool),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Call {
    Newest,
    List(Directory),
    Get(ObjectName),
    Create(ObjectName),
    Delete,
    Execute,
    /// Of the trusted stage, during a job.
    Request,
}

impl Call {
    pub fn is_commit(self) -> bool {
        matches!(self, Self::Create(ObjectName::Manifest(_)))
    }
}

type Cheat = Box<dyn FnMut(Message) + Send>;

#[derive(Clone, Default)]
pub struct TestHost {
    seen: Arc<Mutex<Vec<u8>>>,
    cheat: Arc<Mutex<Option<Cheat>>>,
    gate: Arc<Mutex<Option<Gate>>>,
}

struct Gate {
    is_awaited: Box<dyn Fn(Call) -> bool + Send>,
    reached: oneshot::Sender<()>,
    resumed: oneshot::Receiver<()>,
}

pub struct Pause {
    has_reached: oneshot::Receiver<()>,
    _resume: oneshot::Sender<()>,
}

impl Pause {
    /// Runs `work` up to the pause, then all of `meanwhile`, then the rest of `work`.
    pub async fn between<W: Future, M: Future>(
        mut self,
        work: W,
        meanwhile: M,
    ) -> (W::Output, M::Output) {
        let mut work = Box::pin(work);
        self.reach(&mut work).await;
        let other = meanwhile.await;
        drop(self);
        (work.await, other)
    }

    pub async fn reach(&mut self, work: &mut (impl Future + Unpin)) {
        tokio::select! {
            _ = work => panic!("the pause was never reached"),
            () = self.reached() => {}
        }
    }

    pub async fn reached(&mut self) {
        (&mut self.has_reached).await.unwrap();
    }
}

impl TestHost {
    /// With no cache, so that each query meets the host.
    pub fn install(&self, options: Options) -> Options {
        self.install_behind_cache(options).without_cache()
    }

    pub fn install_behind_cache(&self, options: Options) -> Options {
        let host = self.clone();
        options.wrap_host(move |inner| host.wrap(inner))
    }

    pub fn wrap(&self, inner: Arc<dyn Host>) -> Arc<dyn Host> {
        Arc::new(Watched { inner, host: self.clone() })
    }

    /// Holds up the first call that `is_awaited`, until the [`Pause`] is dropped.
    pub fn pause_before(&self, is_awaited: impl Fn(Call) -> bool + Send + 'static) -> Pause {
        let ((reached, has_reached), (resume, resumed)) = (oneshot::channel(), oneshot::channel());
        *self.gate.lock().unwrap() =
            Some(Gate { is_awaited: Box::new(is_awaited), reached, resumed });
        Pause { has_reached, _resume: resume }
    }

    pub fn cheat(&self, cheat: impl FnMut(Message) + Send + 'static) {
        *self.cheat.lock().unwrap() = Some(Box::new(cheat));
    }

    /// Says that the next job is out of memory, so that its query runs again in the frugal way.
    pub fn force_retry(&self) {
        let mut fault = Some(Fault::new(FaultKind::Memory, "none is left"));
        self.cheat(move |message| {
            if let Message::Before(Call::Execute, answer) = message {
                *answer = fault.take().map_or(Ok(()), Err);
            }
        });
    }

    pub fn behave(&self) {
        *self.cheat.lock().unwrap() = None;
    }

    /// Everything seen since the last call.
    pub fn take_seen(&self) -> Vec<u8> {
        std::mem::take(&mut self.seen.lock().unwrap())
    }

    fn see(&self, bytes: impl AsRef<[u8]>) {
        self.seen.lock().unwrap().extend(bytes.as_ref());
    }

    async fn around<T>(
        &self,
        call: Call,
        work: impl Future<Output = Result<T, Fault>>,
    ) -> Result<T, Fault> {
        let gate = self.gate.lock().unwrap().take_if(|gate| (gate.is_awaited)(call));
        if let Some(Gate { reached, resumed, .. }) = gate {
            let _ = (reached.send(()), resumed.await);
        }
        let (mut before, mut after) = (Ok(()), Ok(()));
        self.handle(Message::Before(call, &mut before));
        before?;
        let answer = work.await?;
        self.handle(Message::After(call, &mut after));
        after.map(|()| answer)
    }

    fn handle(&self, message: Message) {
        if let Some(cheat) = &mut *self.cheat.lock().unwrap() {
            cheat(message);
        }
    }
}

struct Watched<T: ?Sized> {
    inner: Arc<T>,
    host: TestHost,
}

#[async_trait]
impl Host for Watched<dyn Host> {
    async fn newest(&self, least: u64) -> Result<Option<u64>, Fault> {
        let mut newest = self.host.around(Call::Newest, self.inner.newest(least)).await?;
        self.host.handle(Message::Newest(&mut newest));
        Ok(newest)
    }

    async fn list(&self, directory: Directory) -> Result<Vec<Listed>, Fault> {
        self.host.around(Call::List(directory), self.inner.list(directory)).await
    }

    async fn get(&self, name: ObjectName) -> Result<Option<Bytes>, Fault> {
        self.host.see(name.to_string());
        let mut object = self.host.around(Call::Get(name), self.inner.get(name)).await?;
        self.host.handle(Message::Got(name, &mut object));
        Ok(object)
    }

    async fn create(&self, name: ObjectName, bytes: Bytes) -> Result<bool, Fault> {
        self.host.see(name.to_string());
        self.host.see(&bytes);
        let mut created =
            self.host.around(Call::Create(name), self.inner.create(name, bytes)).await?;
        self.host.handle(Message::Created(name, &mut created));
        Ok(created)
    }

    async fn delete(&self, name: ObjectName) -> Result<(), Fault> {
        self.host.around(Call::Delete, self.inner.delete(name)).await
    }

    async fn execute(
        &self,
        mut plan: Bytes,
        mut job: Bytes,
        stage: Option<Arc<dyn TrustedStage>>,
        output: Arc<dyn Output>,
    ) -> Result<Executed, Fault> {
        self.host.see(&plan);
        self.host.see(&job);
        let watched = |inner: Arc<dyn TrustedStage>| {
            Arc::new(Watched { inner, host: self.host.clone() }) as _
        };
        let frames = Arc::new(Mutex::new(Vec::new()));
        let run = async {
            self.host.handle(Message::Plan(&mut plan));
            self.host.handle(Message::Job(&mut job));
            self.inner.execute(plan, job, stage.map(watched), frames.clone()).await
        };
        let executed = self.host.around(Call::Execute, run).await?;
        let mut frames = std::mem::take(&mut *frames.lock().unwrap());
        self.host.handle(Message::Output(&mut frames));
        for frame in frames {
            output.emit(frame).await?;
        }
        Ok(executed)
    }
}

#[async_trait]
impl TrustedStage for Watched<dyn TrustedStage> {
    async fn run(&self, job: Bytes, port: Arc<dyn HostPort>) -> Result<(), Fault> {
        let result =
            self.inner.run(job, Arc::new(Watched { inner: port, host: self.host.clone() })).await;
        self.host.see(format!("{result:?}"));
        result
    }
}

#[async_trait]
impl HostPort for Watched<dyn HostPort> {
    async fn call(&self, mut request: Request, payload: Bytes) -> Result<Bytes, Fault> {
        self.host.see(to_cbor(&request).unwrap());
        self.host.see(&payload);
        self.host.handle(Message::Ask(&mut request));
        let reply =
            self.host.around(Call::Request, self.inner.call(request.clone(), payload)).await;
        let mut reply = reply.inspect_err(|fault| self.host.see(&fault.message))?;
        self.host.see(&reply);
        self.host.handle(Message::Reply(&request, &mut reply));
        Ok(reply)
    }
}
