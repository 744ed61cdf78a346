//! Bounds the number of connections without letting idle or slow ones lock out real clients.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::net::{IpAddr, Shutdown, TcpStream};
use std::sync::{Arc, Mutex};

use protocol::limits::MAX_CONNECTIONS;

use crate::allocator;

#[derive(Default)]
pub struct Connections(Mutex<Table>);

/// One connection's place, given up on drop.
pub struct Seat {
    connections: Arc<Connections>,
    number: u64,
}

/// In the order in which connections give way to a new one. A busy one never does.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Activity {
    Authenticating,
    Idle,
    Busy,
}

impl Connections {
    /// When the table is full this closes another connection, or returns `None` if all are busy.
    pub fn seat(self: &Arc<Self>, socket: Arc<TcpStream>, peer: IpAddr) -> Option<Seat> {
        let mut table = self.0.lock().unwrap();
        if table.entries.len() >= MAX_CONNECTIONS {
            let victim = table.least_deserving()?;
            let _ = table.entries.remove(&victim)?.socket.shutdown(Shutdown::Both);
        }
        table.last_number += 1;
        let number = table.last_number;
        table.entries.insert(number, Entry { socket, peer, activity: Activity::Authenticating });
        Some(Seat { connections: self.clone(), number })
    }
}

impl Seat {
    pub fn mark(&self, activity: Activity) {
        if let Some(entry) = self.connections.0.lock().unwrap().entries.get_mut(&self.number) {
            entry.activity = activity;
        }
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        let mut table = self.connections.0.lock().unwrap();
        table.entries.remove(&self.number);
        if table.entries.is_empty() {
            drop(table);
            allocator::return_free_memory();
        }
    }
}

#[derive(Default)]
struct Table {
    entries: BTreeMap<u64, Entry>,
    last_number: u64,
}

struct Entry {
    socket: Arc<TcpStream>,
    peer: IpAddr,
    activity: Activity,
}

impl Table {
    /// The oldest connection of the address that has the most, so that a flood displaces only itself.
    fn least_deserving(&self) -> Option<u64> {
        let waiting = || self.entries.iter().filter(|(_, entry)| entry.activity != Activity::Busy);
        let mut counts = HashMap::<IpAddr, usize>::new();
        for (_, entry) in waiting() {
            *counts.entry(entry.peer).or_default() += 1;
        }
        waiting()
            .min_by_key(|(_, entry)| (entry.activity, Reverse(counts[&entry.peer])))
            .map(|(&number, _)| number)
    }
}
