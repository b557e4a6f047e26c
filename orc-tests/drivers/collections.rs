//! Indexes some generated records on two threads, with the standard collections and formatting.

use std::collections::{BTreeMap, BTreeSet, BinaryHeap, HashMap, VecDeque};
use std::sync::mpsc;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Field {
    Number(u64),
    Word(String),
}

fn parse(line: &str) -> Vec<Field> {
    let field = |text: &str| text.parse().map_or_else(|_| Field::Word(text.to_uppercase()), Field::Number);
    line.split(',').map(field).collect()
}

fn main() {
    let (send, receive) = mpsc::channel();
    let writer = std::thread::spawn(move || {
        (0..500_u64).try_for_each(|n| send.send(format!("{},w{:x},{:.2}", n % 7, n * n % 31, (n as f64).sqrt())))
    });
    let records: VecDeque<_> = receive.iter().map(|line| parse(&line)).collect();
    writer.join().unwrap().unwrap();

    let mut counts = HashMap::<_, usize>::new();
    let mut index = BTreeMap::<_, BTreeSet<_>>::new();
    for record in &records {
        *counts.entry(record[1].clone()).or_default() += 1;
        index.entry(record[0].clone()).or_default().insert(record[1].clone());
    }
    index.retain(|_, words| words.len() > 3);
    let mut ranking: Vec<_> = counts.into_iter().collect();
    ranking.sort();
    let last: BinaryHeap<_> = records.iter().map(|record| &record[2]).collect();
    println!("{ranking:?}\n{index:?}\n{:?}", last.peek());
}
