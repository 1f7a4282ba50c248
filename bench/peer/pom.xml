<?xml version="1.0" encoding="UTF-8"?>
<!-- Lists the jars of RocketMQ. scripts/fetch-peers.sh copies them; nothing is built. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>millrace</groupId>
  <artifactId>reference-rocketmq</artifactId>
  <version>0</version>
  <packaging>pom</packaging>
  <properties>
    <rocketmq.version>5.5.1</rocketmq.version>
  </properties>
  <dependencies>
    <dependency>
      <groupId>org.apache.rocketmq</groupId>
      <artifactId>rocketmq-broker</artifactId>
      <version>${rocketmq.version}</version>
    </dependency>
    <dependency>
      <groupId>org.apache.rocketmq</groupId>
      <artifactId>rocketmq-namesrv</artifactId>
      <version>${rocketmq.version}</version>
    </dependency>
  </dependencies>
</project>
